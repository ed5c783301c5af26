//! How the cost of the status rules grows with the number of containers.

use crate::figures::{Figures, heading, row};
use crate::sample;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use podstatus::{Feed, PodHandle, Writer, status};
use serde_json::{Value, from_value, json};
use std::hint::black_box;
use std::time::Instant;
use tokio::runtime::{Builder, Runtime};

const COUNTS: [usize; 3] = [100, 1_000, 10_000];

type Call = fn(&Crowded);

/// Each reads the status back, which puts it over the server's copy as a write does.
const CALLS: [(&str, Call); 3] = [
    ("derive and publish", |it| {
        it.handle.publish(status::derive(&it.pod, it.half.clone())).unwrap();
    }),
    ("report", |it| drop(it.handle.report(it.half.clone()).unwrap())),
    ("report and finish", |it| {
        it.handle.report(it.half.clone()).unwrap();
        it.handle.finish();
    }),
];

/// A pod whose containers are all stored. Its runtime never runs.
struct Crowded {
    pod: Pod,
    /// Every second container, so that the others are carried over.
    half: PodStatus,
    handle: PodHandle,
    _writer: (Writer, Feed, Runtime),
}

impl Crowded {
    fn new(count: usize) -> Self {
        let list = |prefix: &str, step: usize, fields: Value| -> Vec<Value> {
            let named = |number| {
                let mut container = fields.clone();
                container["name"] = format!("{prefix}{number}").into();
                container
            };
            (0..count / 2).step_by(step).map(named).collect()
        };
        let statuses = |step| {
            let running = json!({"state": {"running": {}}});
            json!({"initContainerStatuses": list("s", step, running.clone()), "containerStatuses": list("c", step, running)})
        };
        let sidecars = list("s", 1, json!({"restartPolicy": "Always"}));
        let mut pod = sample::pod(0, 2);
        pod.spec =
            from_value(json!({"initContainers": sidecars, "containers": list("c", 1, json!({}))}))
                .unwrap();
        pod.status = from_value(statuses(1)).unwrap();

        let runtime = Builder::new_current_thread().enable_time().build().unwrap();
        let writer = runtime.block_on(async { sample::writer(&pod) });
        let mut feed = writer.feed();
        let handle = sample::track(&writer, &mut feed, &pod);
        handle.publish(from_value(statuses(1)).unwrap()).unwrap();
        Self {
            pod,
            half: from_value(statuses(2)).unwrap(),
            handle,
            _writer: (writer, feed, runtime),
        }
    }
}

pub(crate) fn measure(figures: &mut Figures) {
    for &count in &COUNTS[..if figures.is_measuring() { COUNTS.len() } else { 1 }] {
        for (name, call) in CALLS {
            let run = |crowded: &mut Crowded, rounds| {
                let began = Instant::now();
                for _ in 0..rounds {
                    call(crowded);
                    black_box(crowded.handle.status());
                }
                began.elapsed()
            };
            figures.time(&format!("containers/{name}/{count}"), count, || Crowded::new(count), run);
        }
    }
}

pub(crate) fn report(figures: &Figures) {
    let each = |name, count| figures.get(&format!("containers/{name}/{count}"));
    heading("ns a container, in a pod of", &["100", "1,000", "10,000"]);
    for (name, _) in CALLS {
        row(name, COUNTS.map(|count| format!("{:.0}", each(name, count))));
    }
}
