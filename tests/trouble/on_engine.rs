//! The engine, with its groups and flows set up as the writer has them for pods.

use crate::plan::{Kind, Plan, Pod, ROUND_TRIP, Size, Step, Target};
use crate::play::{Server, Subject};
use futures_util::future::BoxFuture;
use podstatus::Level;
use podstatus::engine::{Config, Engine, Group, GroupConfig, Handle, Outcome, Placement, Sink};
use std::{sync::Arc, time::Duration};
use tokio::time::sleep;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// A key is a pod's number, and a value is a step's.
impl Sink<usize, usize> for Server {
    async fn write(&self, pod: &usize, serial: &usize) -> Outcome {
        let met = self.meet(Target::Pod(*pod), Some(*serial));
        sleep(if met == Some(Kind::Hang) { REQUEST_TIMEOUT } else { ROUND_TRIP }).await;
        match met {
            None => Outcome::stored(),
            Some(Kind::Throttled { retry_after }) => {
                Outcome::throttled(Duration::from_secs(retry_after.into()), "busy")
            }
            Some(_) => Outcome::failed("down"),
        }
    }
}

pub(crate) struct OnEngine {
    engine: Arc<Engine<usize, usize>>,
    /// Empty if there is one node.
    groups: Vec<Group<usize, usize>>,
    handles: Vec<Handle<usize, usize>>,
}

impl Subject for OnEngine {
    const SIZE: Size = Size { most_nodes: 400, most_pods: 1200, is_whole: false };
    const LONGEST_REQUEST: Duration = REQUEST_TIMEOUT;

    async fn start(plan: &Plan, server: Server) -> Self {
        let engine = Arc::new(Engine::start(server, Config::default().shards(2)).unwrap());
        let add = |_| engine.add_group(GroupConfig::named("node").max_in_flight(32)).unwrap();
        let groups: Vec<_> = (0..plan.nodes).filter(|_| plan.nodes > 1).map(add).collect();
        let register = |(key, pod): (usize, &Pod)| {
            let handle = match groups.get(pod.node) {
                Some(group) => group.register(key, Placement::default()),
                None => engine.register(key, Placement::default()),
            };
            handle.inspect(|handle| handle.set_flow(pod.namespace, pod.workload)).unwrap()
        };
        Self { handles: plan.pods.iter().enumerate().map(register).collect(), engine, groups }
    }

    async fn take(&mut self, step: Step, serial: usize) {
        let Step::ChangePod { pod, level } = step else { panic!("{step:?} needs the writer") };
        self.handles[pod].publish(serial, level).unwrap();
    }

    fn permit(&self, node: usize, level: Level) -> BoxFuture<'static, bool> {
        let (engine, group) = (self.engine.clone(), self.groups.get(node).cloned());
        Box::pin(async move {
            match group {
                Some(group) => group.permit(level).await.is_ok(),
                None => engine.permit(level).await.is_ok(),
            }
        })
    }

    fn is_busy(&self) -> bool {
        self.engine.stats().oldest_unconfirmed.is_some()
    }

    async fn finish(self) {
        assert!(self.engine.shutdown(Duration::ZERO).await.is_empty());
    }
}
