//! The parent of each container's process, and the folder in which it keeps its record.
//!
//! Only a process's parent learns its exit code, and the agent may be restarted meanwhile. So the
//! agent runs a copy of itself as that parent, as containerd does with its shim.
//!
//! | File | What it holds |
//! |---|---|
//! | `lock` | Nothing. It is the standard input of the shim and the container, and stays locked while either lives. Unlike a process ID, a lock cannot be mistaken for another's after a reboot. |
//! | `pid` | The ID of the container's process, which is also that of its process group |
//! | `log` | The container's output |
//! | `exit` | Its exit code |

use podstatus::supervisor::{Exit, Signal, StartError};
use rustix::process::{self, Pid, kill_process, kill_process_group};
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};

pub(crate) const FLAG: &str = "--shim";
const STARTED: &str = "started";

/// Starts `shim`, a command that leads to [`run`], and waits until it has started the container.
pub(crate) fn launch(mut shim: Command, folder: &Path) -> Result<(), StartError> {
    fs::create_dir_all(folder)?;
    File::create(folder.join("lock"))?;
    let lock = File::open(folder.join("lock"))?;
    lock.lock()?;
    shim.stdin(lock).stdout(Stdio::piped()).stderr(File::create(folder.join("log"))?);
    let mut child = shim.spawn()?;
    let mut answer = String::new();
    if let Some(output) = child.stdout.take() {
        BufReader::new(output).read_line(&mut answer)?;
    }
    // Otherwise the shim would stay behind as a zombie.
    std::thread::spawn(move || child.wait());
    match answer.trim() {
        STARTED => Ok(()),
        why => Err(StartError::Failed(why.into())),
    }
}

/// The shim's whole life.
pub(crate) fn run(folder: &Path, command: &[String]) -> io::Result<()> {
    let code = match spawn(folder, command) {
        Ok(mut child) => {
            // The agent may have died by now, so a failure to tell it must not end the shim.
            _ = writeln!(io::stdout(), "{STARTED}");
            let status = child.wait()?;
            // As in a container, whatever the main process has left behind ends with it.
            kill_group_of(&child);
            status.code().unwrap_or(128 + status.signal().unwrap_or(0))
        }
        Err(error) => {
            _ = writeln!(io::stdout(), "cannot run {command:?}: {error}");
            128
        }
    };
    write(folder, "exit", code)
}

fn spawn(folder: &Path, command: &[String]) -> io::Result<Child> {
    let (program, arguments) = command.split_first().ok_or(ErrorKind::InvalidInput)?;
    let mut child =
        Command::new(program).args(arguments).process_group(0).stdout(io::stderr()).spawn()?;
    // Without its ID on record, nothing could ever stop it.
    write(folder, "pid", child.id()).inspect_err(|_| _ = child.kill())?;
    Ok(child)
}

/// Renames the file into place, so that a reader never sees half of it.
fn write(folder: &Path, name: &str, number: impl ToString) -> io::Result<()> {
    fs::write(folder.join("new"), number.to_string())?;
    fs::rename(folder.join("new"), folder.join(name))
}

fn read(folder: &Path, name: &str) -> Option<i32> {
    fs::read_to_string(folder.join(name)).ok()?.parse().ok()
}

pub(crate) fn kill_group_of(child: &Child) {
    if let Some(pid) = Pid::from_raw(child.id().cast_signed()) {
        _ = kill_process_group(pid, process::Signal::KILL);
    }
}

pub(crate) fn signal(folder: &Path, signal: Signal) -> io::Result<()> {
    // Once the process has exited, its ID may be another's.
    let (None, Some(pid)) = (exit(folder)?, read(folder, "pid").and_then(Pid::from_raw)) else {
        return Ok(());
    };
    let sent = match signal {
        Signal::Terminate => kill_process(pid, process::Signal::TERM),
        Signal::Kill => kill_process_group(pid, process::Signal::KILL),
    };
    match sent {
        Ok(()) | Err(rustix::io::Errno::SRCH) => Ok(()),
        Err(error) => Err(io::Error::from_raw_os_error(error.raw_os_error())),
    }
}

/// How the container ended, or `None` if it still runs.
pub(crate) fn exit(folder: &Path) -> io::Result<Option<Exit>> {
    // The lock is tried first. The shim writes the exit code before it lets go.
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
    Ok((!is_alive).then(Exit::unknown))
}
