//! A runtime whose containers are processes.
//!
//! Each pod has a folder that is named after its UID, with a folder `CONTAINER.RESTART_COUNT` for
//! each run, and a folder `work` that its containers share. The API server makes the UID, and
//! allows only letters, digits and dashes in a container's name, so neither can lead to another
//! folder.

use crate::shim::{self, KillOnDrop, POLL};
use podstatus::k8s_openapi::api::core::v1::{Container, ExecAction, LifecycleHandler, Pod, Probe};
use podstatus::supervisor::{
    Exit, Found, Inventory, ProbeResult, Rejection, RunId, Runtime, RuntimeError, Signal,
    StartError, Started,
};
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::{fs::DirBuilderExt, process::CommandExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

pub(crate) struct Processes {
    root: PathBuf,
    namespace: String,
    /// The path of this program. It also serves as the shim, the parent process of each container.
    program: PathBuf,
    /// Keeps a second agent from running the same pods.
    _lock: File,
}

impl Processes {
    pub(crate) fn open(root: &Path, namespace: &str) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(root)?;
        let lock = File::open(root)?;
        lock.try_lock().map_err(|_| io::Error::other(format!("another agent uses {root:?}")))?;
        let (root, program) = (root.canonicalize()?, std::env::current_exe()?);
        Ok(Self { root, namespace: namespace.into(), program, _lock: lock })
    }

    fn folder(&self, run: &RunId) -> PathBuf {
        self.root.join(&run.pod_uid).join(format!("{}.{}", run.container, run.restart_count))
    }

    fn work_folder(&self, run: &RunId) -> PathBuf {
        self.root.join(&run.pod_uid).join("work")
    }

    /// A command in the container's environment. PATH is the only variable that the command
    /// inherits from the agent.
    fn command(&self, program: impl AsRef<OsStr>, run: &RunId, container: &Container) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        for variable in container.env.iter().flatten() {
            command.env(&variable.name, variable.value.as_deref().unwrap_or_default());
        }
        // If `workingDir` is an absolute path, it replaces the pod's folder.
        let working_dir = container.working_dir.as_deref().unwrap_or_default();
        command.current_dir(self.work_folder(run).join(working_dir)).process_group(0);
        command
    }

    /// Runs the command of a probe or a hook. The command is killed if the supervisor drops the
    /// call.
    async fn exec(
        &self,
        run: &RunId,
        container: &Container,
        action: Option<&ExecAction>,
    ) -> Result<ExitStatus, RuntimeError> {
        let words = action.and_then(|action| action.command.as_deref()).unwrap_or_default();
        let (program, arguments) = words.split_first().ok_or("only exec is supported")?;
        let mut command = self.command(program, run, container);
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = KillOnDrop(command.spawn()?);
        loop {
            if let Some(status) = child.0.try_wait()? {
                return Ok(status);
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

impl Runtime for Processes {
    async fn admit(&self, pod: &Pod) -> Result<(), Rejection> {
        if pod.metadata.namespace.as_ref() == Some(&self.namespace) {
            return Ok(());
        }
        let message = format!("this node runs only pods of the namespace {}", self.namespace);
        Err(Rejection::new("NamespaceNotAllowed", message))
    }

    async fn start(&self, run: &RunId, _: &Pod, spec: &Container) -> Result<Started, StartError> {
        let has_references = spec.env.iter().flatten().any(|it| it.value_from.is_some());
        if spec.command.is_none() || has_references || spec.env_from.is_some() {
            let message = "a container needs a command, and cannot use valueFrom or envFrom";
            return Err(StartError::waiting("CreateContainerConfigError", message));
        }
        // As with the kubelet, the log of the previous run is kept, and older logs are deleted.
        let older = RunId { restart_count: run.restart_count - 2, ..run.clone() };
        _ = fs::remove_dir_all(self.folder(&older));
        fs::create_dir_all(self.work_folder(run))?;

        let folder = self.folder(run);
        let mut shim = self.command(&self.program, run, spec);
        shim.arg(shim::FLAG).arg(&folder).args(spec.command.iter().chain(&spec.args).flatten());
        shim::launch(shim, &folder).await?;
        Ok(Started::default())
    }

    async fn signal(&self, run: &RunId, signal: Signal) -> Result<(), RuntimeError> {
        Ok(shim::signal(&self.folder(run), signal)?)
    }

    async fn wait(&self, run: &RunId) -> Result<Exit, RuntimeError> {
        loop {
            if let Some(exit) = shim::exit(&self.folder(run))? {
                return Ok(exit);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn probe(
        &self,
        run: &RunId,
        container: &Container,
        probe: &Probe,
    ) -> Result<ProbeResult, RuntimeError> {
        let status = self.exec(run, container, probe.exec.as_ref()).await?;
        if status.success() {
            return Ok(ProbeResult::Success);
        }
        Ok(ProbeResult::Failure(status.to_string()))
    }

    async fn hook(
        &self,
        run: &RunId,
        container: &Container,
        hook: &LifecycleHandler,
    ) -> Result<(), RuntimeError> {
        let status = self.exec(run, container, hook.exec.as_ref()).await?;
        if status.success() { Ok(()) } else { Err(status.to_string().into()) }
    }

    async fn recover(&self) -> Result<Inventory, RuntimeError> {
        let mut inventory = Inventory::new();
        for pod_uid in folders_in(&self.root)? {
            let found = inventory.entry(pod_uid.clone()).or_default();
            for name in folders_in(&self.root.join(&pod_uid))? {
                let Some((container, count)) = name.split_once('.') else { continue };
                let Ok(restart_count) = count.parse() else { continue };
                let run =
                    RunId { pod_uid: pod_uid.clone(), container: container.into(), restart_count };
                let folder = self.folder(&run);
                let Ok(lock) = fs::metadata(folder.join("lock")) else { continue };
                let (started_at, exit) = (lock.modified()?, shim::exit(&folder)?);
                found.push(Found { run, started: Started::default(), started_at, exit });
            }
        }
        Ok(inventory)
    }

    async fn remove(&self, pod_uid: &str) -> Result<(), RuntimeError> {
        let folder = self.root.join(pod_uid);
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        Ok(())
    }
}

fn folders_in(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            names.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    Ok(names)
}
