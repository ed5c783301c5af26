use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use podstatus::status::{Action, action_for, should_restart};
use podstatus::{Config, PodEvent, Writer};

trait Runtime {
    /// Starts the containers whose turn it is. One that has exited runs again only if `again` says so.
    fn start(&self, pod: &Pod, again: impl Fn(&str) -> bool);
    fn stop(&self, uid: &str);
    fn containers(&self, uid: &str) -> Vec<ContainerStatus>;
    fn pod_uids(&self) -> Vec<String>;
}

async fn agent(runtime: impl Runtime) -> Result<(), Box<dyn std::error::Error>> {
    let writer = Writer::start(kube::Config::infer().await?, Config::for_node("node-a"))?;
    follow(&writer, &runtime).await
}

async fn follow(writer: &Writer, runtime: &impl Runtime) -> Result<(), Box<dyn std::error::Error>> {
    let mut events = writer.pod_events()?;
    while let Some(event) = events.next().await {
        match event {
            PodEvent::Changed(pod) => sync(writer, runtime, &pod),
            PodEvent::Gone(pod) => runtime.stop(&pod.uid), // deleted by force, perhaps while it runs
            PodEvent::Listed => for uid in runtime.pod_uids() {
                if writer.get(&uid).is_none() { runtime.stop(&uid) } // deleted while the agent was down
            },
            PodEvent::Trouble(why) => eprintln!("{why}"),
            _ => {}
        }
    }
    Ok(())
}

/// Call this too whenever one of the pod's containers starts or exits.
fn sync(writer: &Writer, runtime: &impl Runtime, pod: &Pod) {
    let action = action_for(pod);
    if action == Action::Ignore { return } // a mirror pod
    let Ok(handle) = writer.track(pod) else { return }; // it has just been deleted
    let uid = &handle.id().uid;
    // The writer derives the phase and the conditions, and writes only what has changed.
    let report = || if let Err(why) = handle.report(runtime.containers(uid)) { eprintln!("{why}") };
    if action == Action::Run {
        report();
        runtime.start(pod, |name| should_restart(pod, &handle.status(), name));
        report();
    }
    if action == Action::Stop || !handle.sidecars_to_stop().is_empty() {
        runtime.stop(uid);
        report();
        handle.finish(); // if the pod is being deleted, the writer completes that
    }
}
