//! Another client's watch, which sees every version of every pod and checks the story they tell.

use crate::support::*;
use futures_util::{AsyncBufReadExt, StreamExt};
use serde_json::Value;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub(super) struct Observer {
    seen: Arc<Mutex<Seen>>,
    task: tokio::task::JoinHandle<()>,
}

#[derive(Default)]
struct Seen {
    /// By UID, kept after the pod is gone.
    statuses: HashMap<String, Value>,
    /// Every exit that was ever stored, by UID and container.
    exits: HashMap<(String, String), Vec<Value>>,
    wrongs: Vec<String>,
}

impl Observer {
    pub(super) async fn start(world: &World) -> Self {
        let request = http::Request::get("/api/v1/pods?watch=true&timeoutSeconds=1000000")
            .body(vec![])
            .unwrap();
        let mut lines = Box::pin(world.admin.request_stream(request).await.unwrap().lines());
        let seen = Arc::<Mutex<Seen>>::default();
        let record = seen.clone();
        let task = tokio::spawn(async move {
            while let Some(line) = lines.next().await {
                let mut event: Value = line.unwrap().parse().unwrap();
                record.lock().unwrap().add(event["object"].take());
            }
        });
        Self { seen, task }
    }

    pub(super) fn exits(&self, uid: &str, container: &str) -> Vec<Value> {
        let exits = &self.seen.lock().unwrap().exits;
        exits.get(&(uid.to_owned(), container.to_owned())).cloned().unwrap_or_default()
    }

    pub(super) fn check(&self) {
        assert!(!self.task.is_finished(), "the observer's own watch broke");
        assert_eq!(self.seen.lock().unwrap().wrongs, Vec::<String>::new());
    }
}

impl Seen {
    fn add(&mut self, mut pod: Value) {
        let (uid, next) =
            (pod["metadata"]["uid"].as_str().unwrap().to_owned(), pod["status"].take());
        let previous = self.statuses.get(&uid).unwrap_or(&Value::Null);
        if let Some(wrong) = wrong_step(previous, &next) {
            self.wrongs.push(format!("{wrong}: from {previous} to {next}"));
        }
        for container in containers(&next) {
            let exits = ["state", "lastState"].map(|state| container[state]["terminated"].clone());
            let key = (uid.clone(), container["name"].as_str().unwrap().to_owned());
            self.exits.entry(key).or_default().extend(exits.into_iter().filter(Value::is_object));
        }
        self.statuses.insert(uid, next);
    }
}

fn containers(status: &Value) -> impl Iterator<Item = &Value> {
    status["containerStatuses"].as_array().into_iter().flatten()
}

fn wrong_step(previous: &Value, next: &Value) -> Option<&'static str> {
    let undoes_a_failure = |old: &Value| {
        let code = |container: &Value| container["state"]["terminated"]["exitCode"].as_i64();
        containers(next).any(|new| {
            let is_same_run =
                new["name"] == old["name"] && new["restartCount"] == old["restartCount"];
            is_same_run && code(old) > Some(0) && code(new) == Some(0)
        })
    };
    let was_terminal = previous["phase"] == "Failed" || previous["phase"] == "Succeeded";
    let wrongs = [
        (was_terminal && previous["phase"] != next["phase"], "a terminal phase was undone"),
        (containers(previous).any(undoes_a_failure), "a failure became a success"),
        (!previous.is_null() && previous["qosClass"] != next["qosClass"], "the QoS class was lost"),
        (
            !previous["startTime"].is_null() && previous["startTime"] != next["startTime"],
            "the start time changed",
        ),
    ];
    wrongs.into_iter().find_map(|(is_wrong, what)| is_wrong.then_some(what))
}
