//! Serves the nodes of a folder of kubeconfigs.

use crate::{Failure, agent, report};
use futures_util::future::join_all;
use podstatus::kube::config::{KubeConfigOptions, Kubeconfig};
use podstatus::{Transport, Writer, kube};
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::task::spawn_blocking;

const PROGRESS_EVERY: Duration = Duration::from_secs(10);
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(5);

pub(crate) async fn serve(writer: &Writer, folder: &Path) -> Result<(), Failure> {
    let stop = stop_signal()?;
    let found = kubeconfigs_in(folder).map_err(|error| format!("{}: {error}", folder.display()))?;
    // Start the nodes concurrently, since the exec plugin in one node's kubeconfig might hang.
    let start_all = join_all(found.iter().map(async |path| {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let transport = connect(&name, path).await;
        let started = transport.and_then(|to| agent::start(writer, &name, to));
        started
            .inspect_err(|error| eprintln!("node {name}: cannot use {}: {error}", path.display()))
    }));
    let none_started = async {
        if start_all.await.iter().any(Result::is_ok) {
            std::future::pending::<()>().await;
        }
    };
    tokio::select! {
        _ = report::with_progress(writer, PROGRESS_EVERY, "serving", stop) => {}
        () = none_started => {
            return Err(format!("{} has no NAME.kubeconfig that can be used", folder.display()).into());
        }
    }
    for unconfirmed in writer.shutdown(SHUTDOWN_DEADLINE).await {
        eprintln!("{unconfirmed}");
    }
    report::summary(&writer.stats());
    Ok(())
}

fn kubeconfigs_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let paths = folder.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut paths: Vec<_> = paths.collect::<std::io::Result<_>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "kubeconfig"));
    paths.sort();
    Ok(paths)
}

async fn connect(name: &str, path: &Path) -> Result<Transport, Failure> {
    let (file, defaults) = (Kubeconfig::read_from(path)?, KubeConfigOptions::default());
    let authority = authority_file(&file);
    let mut config = kube::Config::from_custom_kubeconfig(file, &defaults).await?;
    config.root_cert_file = authority;
    // The transport logs within this span, so each of its lines names the node.
    let span = tracing::warn_span!("transport", node = name);
    Ok(spawn_blocking(move || span.in_scope(|| Transport::from_kube_config(config))).await??)
}

/// The path of the CA's certificate. kube's `Config` keeps only the file's contents, and the
/// transport needs the path to read the file again when the CA is replaced.
fn authority_file(file: &Kubeconfig) -> Option<PathBuf> {
    let current =
        file.contexts.iter().find(|it| Some(&it.name) == file.current_context.as_ref())?;
    let name = &current.context.as_ref()?.cluster;
    let cluster = file.clusters.iter().find(|it| it.name == *name)?.cluster.as_ref()?;
    let path = cluster.certificate_authority.as_ref()?;
    cluster.certificate_authority_data.is_none().then(|| path.into())
}

#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future> {
    Ok(tokio::signal::ctrl_c())
}
