//! The engine, with its groups and flows set up as the pod writer has them.

use crate::plan::{Kind, Plan, ROUND_TRIP};
use crate::play::{Subject, Weather};
use futures_util::{FutureExt, future::BoxFuture};
use podstatus::Level;
use podstatus::engine::{Config, Engine, Group, GroupConfig, Handle, Outcome, Placement, Sink};
use std::{sync::Arc, time::Duration};
use tokio::time::sleep;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

impl Sink<usize, ()> for Weather {
    async fn write(&self, pod: &usize, (): &()) -> Outcome {
        let met = self.meet(*pod);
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
    engine: Arc<Engine<usize, ()>>,
    /// None if there is one node.
    groups: Vec<Group<usize, ()>>,
    handles: Vec<Handle<usize, ()>>,
}

impl Subject for OnEngine {
    const LONGEST_REQUEST: Duration = REQUEST_TIMEOUT;

    async fn start(plan: &Plan, weather: Weather) -> Self {
        let engine = Arc::new(Engine::start(weather, Config::default().shards(2)).unwrap());
        let add = |_| engine.add_group(GroupConfig::named("node").max_in_flight(32)).unwrap();
        let groups: Vec<_> = (0..plan.nodes).filter(|_| plan.nodes > 1).map(add).collect();
        let register = |(key, pod): (usize, &crate::plan::Pod)| {
            let handle = match groups.get(pod.node) {
                Some(group) => group.register(key, Placement::default()),
                None => engine.register(key, Placement::default()),
            };
            handle.inspect(|handle| handle.set_flow(pod.namespace, pod.workload)).unwrap()
        };
        Self { handles: plan.pods.iter().enumerate().map(register).collect(), engine, groups }
    }

    fn change(&self, pod: usize, level: Level, _: usize) -> BoxFuture<'static, ()> {
        let handle = &self.handles[pod];
        handle.ticket(handle.publish((), level).unwrap()).map(Result::unwrap).boxed()
    }

    fn permit(&self, node: usize, level: Level) -> BoxFuture<'static, ()> {
        let (engine, group) = (self.engine.clone(), self.groups.get(node).cloned());
        Box::pin(async move {
            match group {
                Some(group) => group.permit(level).await.unwrap(),
                None => engine.permit(level).await.unwrap(),
            }
        })
    }
}
