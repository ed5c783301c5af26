//! A runtime whose containers are processes. Each run has the folder `POD_UID/CONTAINER/RESTART_COUNT`.

use crate::shim;
use podstatus::k8s_openapi::api::core::v1::{Container, ExecAction, LifecycleHandler, Pod, Probe};
use podstatus::supervisor::{
    Exit, Found, Inventory, PodSandbox, ProbeResult, Rejection, RunId, Runtime, RuntimeError,
    Signal, StartError, Started,
};
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::{fs::DirBuilderExt, process::CommandExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

/// Only a parent can wait for a process, so the agent looks this often whether one has exited.
const POLL: Duration = Duration::from_millis(20);
const WORK: &str = "_work";

pub(crate) struct Processes {
    root: PathBuf,
    namespace: String,
    /// This program, which is also the shim.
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
        self.root.join(run.to_string())
    }

    /// No container has a name with an underscore, so this is not taken for one's records.
    fn work(&self, pod_uid: &str) -> PathBuf {
        self.root.join(pod_uid).join(WORK)
    }

    /// A command in the container's environment. Of the agent's own, it gets only PATH.
    fn command(&self, program: impl AsRef<OsStr>, run: &RunId, container: &Container) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        for variable in container.env.iter().flatten() {
            command.env(&variable.name, variable.value.as_deref().unwrap_or_default());
        }
        // The containers of a pod share a working folder, unless `workingDir` is an absolute path.
        let working_dir = container.working_dir.as_deref().unwrap_or_default();
        command.current_dir(self.work(&run.pod_uid).join(working_dir)).process_group(0);
        command
    }

    /// Runs the command of a probe or a hook.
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

    async fn start_sandbox(&self, pod: &Pod) -> Result<PodSandbox, RuntimeError> {
        fs::create_dir_all(self.work(pod.metadata.uid.as_deref().ok_or("the pod has no UID")?))?;
        Ok(PodSandbox::default())
    }

    async fn start(&self, run: &RunId, _: &Pod, spec: &Container) -> Result<Started, StartError> {
        let words: Vec<_> = spec.command.iter().chain(&spec.args).flatten().collect();
        let has_references = spec.env.iter().flatten().any(|it| it.value_from.is_some());
        if spec.command.is_none() || has_references || spec.env_from.is_some() {
            let message = "a container needs a command, and cannot use valueFrom or envFrom";
            return Err(StartError::waiting("CreateContainerConfigError", message));
        }
        // As with the kubelet, the log of the previous run is kept, and those before it are not.
        let older = RunId { restart_count: run.restart_count - 2, ..run.clone() };
        _ = fs::remove_dir_all(self.folder(&older));

        let (mut shim, folder) = (self.command(&self.program, run, spec), self.folder(run));
        shim.arg(shim::FLAG).arg(&folder).args(words);
        tokio::task::spawn_blocking(move || shim::launch(shim, &folder)).await??;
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
        Ok(if status.success() {
            ProbeResult::Success
        } else {
            ProbeResult::Failure(status.to_string())
        })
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
            let folders = folders_in(&self.root.join(&pod_uid))?;
            for container in folders.into_iter().filter(|name| name != WORK) {
                let runs = folders_in(&self.root.join(&pod_uid).join(&container))?;
                let Some(restart_count) = runs.iter().filter_map(|it| it.parse().ok()).max() else {
                    continue;
                };
                let run = RunId { pod_uid: pod_uid.clone(), container, restart_count };
                let folder = self.folder(&run);
                let Ok(lock) = fs::metadata(folder.join("lock")) else { continue };
                let (started_at, exit) = (lock.modified()?, shim::exit(&folder)?);
                found.push(Found { run, started: Started::default(), started_at, exit });
            }
        }
        Ok(inventory)
    }

    async fn remove(&self, pod_uid: &str) -> Result<(), RuntimeError> {
        match fs::remove_dir_all(self.root.join(pod_uid)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}

/// Ends a probe or a hook, and all that it has started, when the supervisor stops waiting for it.
struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        shim::kill_group_of(&self.0);
        _ = self.0.wait();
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
