//! One container's random runs, told by `report` to a writer that coalesces them and restarts.

use crate::support::*;
use fastrand::Rng;
use k8s_openapi::api::core::v1::ContainerStatus;
use podstatus::PodHandle;
use podstatus::status::{Report, Sandbox};
use serde_json::{Value, json};

/// What the runtime knows of a container that is always restarted. It gives no `lastState`.
#[derive(Debug, Default)]
struct Runs {
    starts: i32,
    is_running: bool,
    is_waiting: bool,
    /// One for each run that has ended.
    exits: Vec<i64>,
}

impl Runs {
    fn advance(&mut self, rng: &mut Rng) {
        if std::mem::take(&mut self.is_running) {
            self.exits.push(rng.i64(0..4));
        } else {
            self.is_waiting = rng.bool();
            self.is_running = !self.is_waiting;
            self.starts += i32::from(self.is_running);
        }
    }

    fn report(&self) -> Report {
        let state = match self.exits.last() {
            _ if self.is_running => up(),
            Some(&code) if !self.is_waiting => exit(code as i32),
            Some(_) => json!({"waiting": {"reason": "CrashLoopBackOff"}}),
            None => waiting(),
        };
        let app = ContainerStatus {
            container_id: (self.starts > 0).then(|| format!("test://{}", self.starts)),
            restart_count: (self.starts - 1).max(0),
            ..seen("app", state)
        };
        Report::new([app]).sandbox(Sandbox::Ready).host_ips(["10.1.0.1", "10.1.0.2"])
    }

    fn last_state(&self) -> Option<i64> {
        let shows_its_exit = !self.is_running && !self.is_waiting;
        self.exits.iter().rev().nth(shows_its_exit.into()).copied()
    }
}

fn code(status: &Value, field: &str) -> Option<i64> {
    status["containerStatuses"][0][field]["terminated"]["exitCode"].as_i64()
}

#[test]
fn the_server_shows_the_known_exits_and_a_restart_costs_no_write() {
    for_each_seed(quick_or_thorough(150, 3000), async |rng| {
        let world = World::stand_in();
        let metadata = json!({"finalizers": ["example.com/kept"]});
        world
            .create("pod", json!({"metadata": metadata, "spec": {"hostNetwork": rng.bool()}}))
            .await;
        let (mut _writer, mut pod) = world.next_agent().await;
        let mut runs = Runs::default();
        for _ in 0..rng.u8(..8) {
            runs.advance(rng);
            let ticket = pod.report(runs.report()).unwrap();
            if rng.u8(..3) == 0 {
                ticket.await.unwrap();
                assert_eq!(
                    code(&world.status("pod").await, "lastState"),
                    runs.last_state(),
                    "{runs:?}"
                );
                (_writer, pod) = world.next_agent().await;
                pod.report(runs.report()).unwrap().await.unwrap();
                assert_eq!(world.kinds(), [], "{runs:?}");
            }
        }

        let is_evicted = rng.bool();
        if !is_evicted {
            world.delete("pod", 30).await;
            world.settle(&_writer).await;
        }
        let end = |pod: &PodHandle| {
            if is_evicted {
                pod.evict("Evicted", "no room").unwrap();
            }
            pod.report(runs.report().sandbox(Sandbox::NotReady)).unwrap();
            pod.finish()
        };
        end(&pod).await.unwrap();
        world.settle(&_writer).await;
        let stored = world.status("pod").await;
        let expected = if runs.is_running { Some(137) } else { runs.exits.last().copied() };
        assert_eq!(code(&stored, "state"), expected, "{runs:?}");
        assert_eq!(stored["phase"] == "Succeeded", expected == Some(0) && !is_evicted, "{runs:?}");

        (_writer, pod) = world.next_agent().await;
        end(&pod).await.unwrap();
        assert_eq!((world.status("pod").await, world.kinds()), (stored, vec![]), "{runs:?}");
    });
}
