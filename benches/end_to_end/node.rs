//! Turns the rig's commands into updates, in the same way for every writer.

use crate::workload::{Change, Workload};
use crate::{StatusWriter, Update};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::Deserialize;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

/// A crowd's changes are spread over this, as the kubelet's probes spread them.
const PROBE_PERIOD: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Command {
    pods: Vec<String>,
    change: Change,
    /// Repeats the change until the process ends. Without it, all the pods change once, at once.
    every_seconds: Option<f64>,
}

pub(crate) struct Node {
    workloads: HashMap<String, Mutex<Workload>>,
    writer: Arc<dyn StatusWriter>,
}

impl Node {
    pub(crate) fn new(pods: Vec<Pod>, writer: Arc<dyn StatusWriter>) -> Arc<Self> {
        let named =
            |(position, pod): (_, Pod)| (pod.name_any(), Workload::new(position, pod).into());
        Arc::new(Self { workloads: pods.into_iter().enumerate().map(named).collect(), writer })
    }

    pub(crate) fn publish_all(&self) -> SystemTime {
        self.publish(self.workloads.values().map(|pod| pod.lock().unwrap().update()).collect())
    }

    pub(crate) fn obey(self: &Arc<Self>, command: Command) -> SystemTime {
        let Command { pods, change, every_seconds } = command;
        let Some(period) = every_seconds.map(Duration::from_secs_f64) else {
            return self.change(&pods, change);
        };
        let (node, runtime) = (self.clone(), tokio::runtime::Handle::current());
        std::thread::spawn(move || {
            let _context = runtime.enter();
            node.keep_changing(&pods, change, period);
        });
        SystemTime::now()
    }

    fn keep_changing(&self, pods: &[String], change: Change, period: Duration) {
        let mut round = Instant::now();
        loop {
            for (place, pod) in pods.chunks(1).enumerate() {
                let due = round + PROBE_PERIOD.mul_f64(place as f64 / pods.len() as f64);
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                self.change(pod, change);
            }
            round += period;
        }
    }

    fn change(&self, pods: &[String], change: Change) -> SystemTime {
        let changed = |name: &String| self.workloads[name].lock().unwrap().change(change);
        self.publish(pods.iter().map(changed).collect())
    }

    /// One clock reading for all, so that a slow `publish` counts against the pods after it.
    fn publish(&self, updates: Vec<Update>) -> SystemTime {
        let began = SystemTime::now();
        for update in updates {
            self.writer.clone().publish(update);
        }
        began
    }
}
