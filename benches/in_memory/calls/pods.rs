//! The calls about pods, as a pod's containers grow and as the writer's pods do.

use super::suite::{Fixture, Sizes, Suite, runtime};
use crate::figures::Figures;
use crate::sample;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use kube::runtime::watcher::Event;
use podstatus::status::{self, Report, Sandbox};
use podstatus::{EventType, Feed, PodHandle, Writer, interop};
use std::time::Duration;
use tokio::runtime::Runtime;

pub(super) const CONTAINERS: Sizes = Sizes { unit: "containers", small: 2, large: 100 };
pub(super) const PODS: Sizes = Sizes { unit: "pods", small: 30, large: 7_000 };

/// A writer whose pods are running and stored.
struct Agent {
    /// The pod that calls are made on.
    handle: PodHandle,
    /// That pod as the server holds it.
    stored: Pod,
    containers: Vec<ContainerStatus>,
    /// A pod that has just been created.
    template: Pod,
    /// The pods that the writer had at the start, as the server holds them.
    residents: Vec<Pod>,
    /// The pods that the last batch of calls has added.
    visitors: Vec<Pod>,
    /// Gives each call a value, and each new pod a name, that no earlier one had.
    counter: usize,
    feed: Feed,
    writer: Writer,
    runtime: Runtime,
}

impl Agent {
    fn new(pods: usize, containers: usize) -> Self {
        let (runtime, template) = (runtime(), sample::pod(0, containers));
        let containers = sample::containers(containers);
        let writer = runtime.block_on(async { sample::writer(&template) });
        let mut feed = writer.feed();
        let mut residents: Vec<_> =
            (0..pods).map(|number| sample::numbered(template.clone(), number)).collect();
        for pod in &residents {
            let report =
                Report::new(containers.clone()).sandbox(Sandbox::Ready).pod_ips(["10.244.0.15"]);
            sample::track(&writer, &mut feed, pod).report(report.host_ips(["192.0.2.10"])).unwrap();
        }
        assert_eq!(runtime.block_on(writer.flush(Duration::MAX)), []);
        let handle = writer.track(&template).unwrap();
        let stored = Pod { status: Some(handle.status()), ..template.clone() };
        for pod in &mut residents {
            pod.metadata.resource_version = Some(sample::next_version());
            pod.status.clone_from(&stored.status);
        }
        let visitors = Vec::new();
        Self {
            handle,
            stored,
            containers,
            template,
            residents,
            visitors,
            counter: pods,
            feed,
            writer,
            runtime,
        }
    }

    /// One that has run for a while. It has seen more pods go than it can remember, unless it is small.
    fn with_pods(pods: usize) -> Self {
        let mut agent = Self::new(pods, 2);
        for _ in 0..pods {
            agent.tracked_visitor();
        }
        agent.settle();
        agent
    }

    fn count(&mut self) -> usize {
        self.counter += 1;
        self.counter
    }

    fn alternate(&mut self) -> bool {
        self.count().is_multiple_of(2)
    }

    /// The containers, after the first has restarted once more.
    fn restart_one(&mut self) -> &[ContainerStatus] {
        let first = &mut self.containers[0];
        first.restart_count += 1;
        first.container_id = Some(sample::container_id(0, first.restart_count));
        &self.containers
    }

    /// The pod's status, with Ready the opposite of what it was last time.
    fn flip_ready(&mut self) -> PodStatus {
        let (ready, mut status) = (self.alternate(), self.stored.status.clone().unwrap());
        status.container_statuses.as_mut().unwrap()[0].ready = ready;
        status::derive(&self.template, status)
    }

    /// A newer version of the pod, with the status that the writer has stored.
    fn newer_version(&self) -> Pod {
        let mut pod = self.stored.clone();
        pod.metadata.resource_version = Some(sample::next_version());
        pod
    }

    /// A new pod that the writer has not heard of.
    fn visitor(&mut self) -> Pod {
        let mut pod = sample::numbered(self.template.clone(), self.count());
        pod.metadata.resource_version = Some(sample::next_version());
        self.visitors.push(pod.clone());
        pod
    }

    /// A new pod that the feed has shown.
    fn shown_visitor(&mut self) -> Pod {
        let pod = self.visitor();
        self.feed.apply(&pod);
        pod
    }

    /// A pod that the feed has shown as running, as after a restart of the agent.
    fn running_visitor(&mut self) -> Pod {
        let pod = Pod { status: self.stored.status.clone(), ..self.visitor() };
        self.feed.apply(&pod);
        pod
    }

    fn tracked_visitor(&mut self) -> (Pod, PodHandle) {
        let pod = self.shown_visitor();
        let handle = self.writer.track(&pod).unwrap();
        (pod, handle)
    }

    fn reported_visitor(&mut self) -> PodHandle {
        let (_, handle) = self.tracked_visitor();
        handle.report(self.containers.clone()).unwrap();
        handle
    }
}

impl Fixture for Agent {
    fn settle(&mut self) {
        for pod in self.visitors.drain(..) {
            self.feed.delete(&pod);
        }
        self.runtime.block_on(async {
            // Any ticket covers the calls before it. A flush would visit every pod.
            self.handle.update(|_| {}).unwrap().await.unwrap();
            tokio::task::yield_now().await;
        });
    }
}

pub(super) fn measure_by_containers(figures: &mut Figures) {
    let mut suite =
        Suite { figures, sizes: CONTAINERS, set_up: |containers| Agent::new(1, containers) };
    let report = |agent: &mut Agent, containers: Vec<_>| agent.handle.report(containers).unwrap();
    suite.time_with("report", |agent| agent.restart_one().to_vec(), report);
    suite.time_with("report, of one container", |agent| agent.restart_one()[..1].to_vec(), report);
    suite.time_with("report, unchanged", |agent| agent.containers.clone(), report);
    suite.time_with(
        "report, and its write",
        |agent| agent.restart_one().to_vec(),
        |agent, containers| {
            agent.runtime.block_on(agent.handle.report(containers).unwrap()).unwrap()
        },
    );
    suite.time_with("publish", Agent::flip_ready, |agent, status| {
        agent.handle.publish(status).unwrap()
    });
    suite.time_with(
        "update",
        |agent| format!("step {}", agent.count()),
        |agent, message| {
            agent.handle.update(|status| status.message = Some(message.clone())).unwrap()
        },
    );

    let id = sample::container_id(1, 0);
    suite.time_with("set_container_ready", Agent::alternate, |agent, ready| {
        agent.handle.set_container_ready(&id, ready)
    });
    suite.time("set_container_ready, unchanged", |agent| {
        agent.handle.set_container_ready(&id, true)
    });
    suite.time_with("set_container_started", Agent::alternate, |agent, started| {
        agent.handle.set_container_started(&id, started)
    });
    suite.time_with("set_resize_in_progress", Agent::count, |agent, generation| {
        agent.handle.set_resize_in_progress(generation as i64, None).unwrap()
    });
    suite.time("force", |agent| agent.handle.force());
    suite.time_with("evict", Agent::reported_visitor, |_, pod| {
        pod.evict("Evicted", "no room").unwrap()
    });
    suite.time_with("finish", Agent::reported_visitor, |_, pod| pod.finish());

    suite.time("status", |agent| agent.handle.status());
    suite.time("explain", |agent| agent.handle.explain());
    suite.time("held_phase", |agent| agent.handle.held_phase());
    suite.time("sidecars_to_stop", |agent| agent.handle.sidecars_to_stop());

    suite.time_with("track, new", Agent::shown_visitor, |agent, pod| {
        (agent.writer.track(&pod).unwrap(), pod)
    });
    suite.time_with("track, running", Agent::running_visitor, |agent, pod| {
        (agent.writer.track(&pod).unwrap(), pod)
    });
    suite.time("track, again", |agent| agent.writer.track(&agent.stored).unwrap());
    suite.time_with("observe, changed", |agent| Event::Apply(agent.newer_version()), observe);

    let name = sample::container_name(0);
    suite.time("action_for", |agent| status::action_for(&agent.stored));
    suite.time("should_restart", |agent| {
        status::should_restart(&agent.stored, agent.stored.status.as_ref().unwrap(), &name)
    });
    suite.time_with(
        "derive",
        |agent| agent.stored.status.clone().unwrap(),
        |agent, status| status::derive(&agent.template, status),
    );
    suite.time("interop::pod", |agent| interop::pod(&agent.stored).unwrap());
    suite.time("interop::status", |agent| interop::status(&agent.stored.status).unwrap());
}

pub(super) fn measure_by_pods(figures: &mut Figures) {
    let mut suite = Suite { figures, sizes: PODS, set_up: Agent::with_pods };
    suite.time_with("track", Agent::shown_visitor, |agent, pod| {
        (agent.writer.track(&pod).unwrap(), pod)
    });
    suite.time_with("track, before the feed", Agent::visitor, |agent, pod| {
        (agent.writer.track(&pod).unwrap(), pod)
    });
    suite.time_with(
        "track_all, of 10",
        |agent| (0..10).map(|_| agent.running_visitor()).collect::<Vec<_>>(),
        |agent, pods| (agent.writer.track_all(&pods), pods),
    );
    suite.time_with("forget", |agent| agent.tracked_visitor().1, |_, pod| pod.forget());
    suite.time_with("observe, added", |agent| Event::Apply(agent.visitor()), observe);
    suite.time_with("observe, changed", |agent| Event::Apply(agent.newer_version()), observe);
    suite.time_with("observe, deleted", |agent| Event::Delete(agent.tracked_visitor().0), observe);
    suite.time("observe, a whole list", |agent| {
        agent.feed.begin_list();
        for pod in &agent.residents {
            agent.feed.apply(pod);
        }
        agent.feed.end_list();
    });

    suite.time_with(
        "report",
        |agent| agent.restart_one().to_vec(),
        |agent, containers| agent.handle.report(containers).unwrap(),
    );
    suite.time_with(
        "event",
        |agent| format!("Readiness probe failed {} times", agent.count()),
        |agent, message| agent.handle.event(EventType::Warning, "Unhealthy", &message),
    );
    suite.time("explain", |agent| agent.handle.explain());
    suite.time("confirmed", |agent| agent.handle.confirmed());
    suite.time("get", |agent| agent.writer.get(&agent.handle.id().uid).unwrap());
    suite.time("get_by_name", |agent| {
        agent.writer.get_by_name("default", &agent.handle.id().name).unwrap()
    });
    suite.time("pods", |agent| agent.writer.pods());
    suite.time("keep_only", |agent| {
        agent.writer.keep_only(agent.residents.iter().flat_map(|pod| &pod.metadata.uid))
    });
    suite.time("stats", |agent| agent.writer.stats());
    suite.time("flush", |agent| agent.runtime.block_on(agent.writer.flush(Duration::MAX)));
}

/// Returns the event, so that it is dropped off the clock.
fn observe(agent: &mut Agent, event: Event<Pod>) -> Event<Pod> {
    agent.feed.observe(&event);
    event
}
