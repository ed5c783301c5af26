//! The shim, which is the parent of each container's process, and the folder in which the shim
//! records the run.
//!
//! Only a process's parent learns its exit code, and the agent may be restarted meanwhile. So the
//! agent runs a copy of itself as that parent, as containerd does with its shim. The folder has:
//!
//! - `lock`, which stays locked while the shim or the container lives, since it is their standard
//!   input. Unlike a process ID, a lock is never reused by another process after a reboot.
//! - `pid`, the ID of the container's process, which is also that of its process group.
//! - `log`, the container's output.
//! - `exit`, its exit code.

use podstatus::supervisor::{Exit, Signal, StartError};
use rustix::process::{self, Pid, kill_process, kill_process_group};
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

pub(crate) const FLAG: &str = "--shim";
/// How often the agent looks whether a process has started or exited.
pub(crate) const POLL: Duration = Duration::from_millis(20);

/// Starts `shim`, a command whose process calls [`run`], and waits until the shim has started the
/// container.
pub(crate) async fn launch(mut shim: Command, folder: &Path) -> Result<(), StartError> {
    // Nothing is awaited until the shim holds the lock. So if this call is dropped, `exit` already
    // says that the container runs, and the supervisor goes on killing the container until it has
    // exited.
    fs::create_dir_all(folder)?;
    fs::write(folder.join("lock"), "")?;
    let lock = File::open(folder.join("lock"))?;
    lock.try_lock()?;
    let log = File::create(folder.join("log"))?;
    let mut child = shim.stdin(lock).stdout(log.try_clone()?).stderr(log).spawn()?;
    // The `Command` still owns our copy of the locked file. Drop it, or the lock would outlive the
    // shim and the container.
    drop(shim);
    // Otherwise the shim would stay behind as a zombie.
    std::thread::spawn(move || child.wait());

    loop {
        let has_exited = exit(folder)?.is_some();
        if read(folder, "pid").is_some() {
            return Ok(());
        } else if has_exited {
            return Err(StartError::Failed(fs::read_to_string(folder.join("log"))?));
        }
        tokio::time::sleep(POLL).await;
    }
}

/// What the shim does: it runs the command, and records the command's process ID and exit code.
pub(crate) fn run(folder: &Path, program: &str, arguments: &[String]) -> io::Result<()> {
    let mut child = KillOnDrop(Command::new(program).args(arguments).process_group(0).spawn()?);
    write(folder, "pid", child.0.id())?;
    let status = child.0.wait()?;
    // As in a container, whatever the main process has left behind ends with it.
    drop(child);
    write(folder, "exit", status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}

pub(crate) fn signal(folder: &Path, signal: Signal) -> io::Result<()> {
    // Once the process has exited, another process might have its ID.
    if exit(folder)?.is_none()
        && let Some(pid) = read(folder, "pid").and_then(Pid::from_raw)
    {
        // This fails if the process has just exited. If the process keeps running after a kill, the
        // supervisor reports that in an Event.
        _ = match signal {
            Signal::Terminate => kill_process(pid, process::Signal::TERM),
            Signal::Kill => kill_process_group(pid, process::Signal::KILL),
        };
    }
    Ok(())
}

/// How the container ended, or `None` if it still runs.
pub(crate) fn exit(folder: &Path) -> io::Result<Option<Exit>> {
    // The lock is tried first, because the shim writes the exit code before it releases the lock.
    let is_alive = match File::open(folder.join("lock")).map(|lock| lock.try_lock_shared()) {
        Ok(Ok(())) => false,
        Ok(Err(TryLockError::WouldBlock)) => true,
        Err(error) if error.kind() == ErrorKind::NotFound => false,
        Ok(Err(TryLockError::Error(error))) | Err(error) => return Err(error),
    };
    if let Some(code) = read(folder, "exit") {
        let finished_at = fs::metadata(folder.join("exit"))?.modified().ok();
        return Ok(Some(Exit { finished_at, ..Exit::code(code) }));
    }
    Ok(if is_alive { None } else { Some(Exit::unknown()) })
}

/// A process that leads a process group. When this is dropped, the whole group is killed.
pub(crate) struct KillOnDrop(pub(crate) Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(pid) = Pid::from_raw(self.0.id().cast_signed()) {
            _ = kill_process_group(pid, process::Signal::KILL);
        }
        _ = self.0.wait();
    }
}

/// Renames the file into place, so that a reader never sees half of it.
fn write(folder: &Path, name: &str, number: impl ToString) -> io::Result<()> {
    fs::write(folder.join("new"), number.to_string())?;
    fs::rename(folder.join("new"), folder.join(name))
}

fn read(folder: &Path, name: &str) -> Option<i32> {
    fs::read_to_string(folder.join(name)).ok()?.parse().ok()
}
