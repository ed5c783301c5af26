//! `flush` and `shutdown` account for Nodes and Events.

use crate::fleet::*;
use podstatus::testing::{Fault, Kind, Resource, Sent};
use podstatus::{Config, ConfigError, Error, EventType, Unconfirmed};
use std::sync::{Arc, Mutex};
use std::{io, time::Duration};
use tokio::time::{Instant, sleep, timeout};

/// The four calls that wait for what is not stored.
#[derive(Clone, Copy, Debug)]
enum Call {
    Flush,
    Shutdown,
    FlushOfNode,
    ShutdownOfNode,
}

impl Call {
    const ALL: [Self; 4] = [Self::Flush, Self::Shutdown, Self::FlushOfNode, Self::ShutdownOfNode];

    /// Returns its list, and how long it took.
    async fn make(self, fleet: &Fleet, deadline: Duration) -> (Vec<Unconfirmed>, Duration) {
        let (node, began) = (fleet.writer.node("n0").unwrap(), Instant::now());
        let unconfirmed = match self {
            Self::Flush => fleet.writer.flush(deadline).await,
            Self::Shutdown => fleet.writer.shutdown(deadline).await,
            Self::FlushOfNode => node.flush(deadline).await,
            Self::ShutdownOfNode => node.shutdown(deadline).await,
        };
        (unconfirmed, began.elapsed())
    }
}

fn failing(resource: Resource) -> impl Fn(&Sent) -> Fault {
    move |sent| if sent.resource == Some(resource) { Fault::code(503) } else { Fault::None }
}

/// What is logged on this thread.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_just_after_a_large_job_says_how_many_events_were_lost() {
    // While there is only one subscriber, `tracing` lets the first thread that reaches a log line
    // decide for all whether it is enabled. That may be another test's thread, which has none.
    let _second_subscriber = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    for call in [Call::Shutdown, Call::ShutdownOfNode] {
        let (log, fleet) = (Log::default(), Fleet::start(Config::for_nodes()));
        let sink = log.clone();
        let subscriber =
            tracing_subscriber::fmt().with_ansi(false).with_writer(move || sink.clone());
        let _logging = tracing::subscriber::set_default(subscriber.finish());
        let (pods, (node, _)) = (fleet.create("n0", 0..400).await, fleet.add("n0"));
        for pod in make_ready(&node, &pods) {
            for reason in ["Pulled", "Created", "Started", "Killing"] {
                pod.event(EventType::Normal, reason, "");
            }
        }
        let (unconfirmed, took) = call.make(&fleet, 30 * SECOND).await;
        let stats = fleet.writer.stats().events;
        println!("{call:?} took {took:.1?}: {stats:?}");
        assert!(unconfirmed.is_empty() && took <= 20 * SECOND);
        assert_eq!((stats.written + stats.dropped, stats.waiting), (1600, 0));
        assert!((1..700).contains(&stats.dropped));
        let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
        assert!(log.contains(&format!("lost={}", stats.dropped)), "{log}");
    }
}

#[tokio::test(start_paused = true)]
async fn events_that_are_being_written_are_waited_for_if_the_deadline_allows() {
    for call in Call::ALL {
        let fleet = Fleet::start(Config::for_nodes());
        let (pods, (node, _)) = (fleet.create("n0", 0..40).await, fleet.add("n0"));
        for pod in make_ready(&node, &pods) {
            for reason in 0..15 {
                pod.event(EventType::Normal, &format!("Reason{reason}"), "");
            }
        }
        call.make(&fleet, 30 * SECOND).await;
        assert_eq!(fleet.writer.stats().events.written, 600, "{call:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn events_that_fail_do_not_use_up_a_long_deadline() {
    for call in Call::ALL {
        for (deadline, limit) in
            [(2 * SECOND, 2 * SECOND), (30 * SECOND, 5 * SECOND), (Duration::MAX, 5 * SECOND)]
        {
            let fleet = Fleet::start(Config::for_nodes());
            let Registered { handle, proxy, .. } = fleet.at_rest(1).await.remove(0);
            proxy.set(failing(Resource::Event));
            handle.event(EventType::Warning, "Rebooting", "");
            let (unconfirmed, took) = call.make(&fleet, deadline).await;
            assert_eq!(unconfirmed, []);
            assert_at_most(&format!("{call:?} with {deadline:?}"), took, limit);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_list_names_a_node_whose_status_is_not_stored() {
    for call in Call::ALL {
        let fleet = Fleet::start(Config::for_nodes());
        let nodes = fleet.at_rest(2).await;
        nodes[0].proxy.set(failing(Resource::Node));
        for Registered { handle, .. } in &nodes {
            handle.set_ready(false, "ShuttingDown", "").unwrap();
        }
        let (unconfirmed, took) = call.make(&fleet, 10 * SECOND).await;
        let [left] = &unconfirmed[..] else { panic!("{call:?}: {unconfirmed:?}") };
        assert!(matches!(left.error, Error::Pending(Some(_))) && took == 10 * SECOND, "{left}");
        assert!(
            left.is_node() && left.to_string().starts_with("Node n0: not stored yet"),
            "{left}"
        );
        assert!(
            fleet.writer.node("n0").is_none() || fleet.writer.stats().oldest_unconfirmed.is_some()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_still_lists_for_the_pods_and_the_nodes_that_need_it() {
    for call in [Call::Shutdown, Call::ShutdownOfNode] {
        let fleet = Fleet::start(Config::for_nodes());
        let pods = fleet.create("n0", 0..1).await;
        make_ready(&fleet.register(1)[0].node, &pods);
        assert_eq!(call.make(&fleet, SECOND).await.0, []);
        let stats = fleet.writer.stats();
        assert_eq!((stats.requests.total(), stats.node_requests.created), (1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn events_that_are_recorded_later_do_not_prolong_the_wait_for_one_that_fails() {
    for call in Call::ALL {
        let fleet = Fleet::start(Config::for_nodes());
        let Registered { handle, proxy, .. } = fleet.at_rest(1).await.remove(0);
        proxy.set(|sent| {
            let is_stuck = String::from_utf8_lossy(&sent.body).contains("Stuck");
            if is_stuck { Fault::code(503) } else { Fault::None }
        });
        handle.event(EventType::Warning, "Stuck", "");
        tokio::spawn(async move {
            for number in 0.. {
                handle.event(EventType::Normal, &format!("Reason{number}"), "");
                sleep(2 * SECOND).await;
            }
        });
        let (_, took) = call.make(&fleet, HOUR).await;
        assert_at_most(&format!("{call:?} while Events keep coming"), took, 6 * SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn a_writer_takes_no_new_node_once_its_shutdown_has_begun() {
    let fleet = Fleet::start(Config::for_nodes());
    let Registered { handle, proxy, .. } = fleet.at_rest(1).await.remove(0);
    proxy.set(failing(Resource::Node));
    handle.set_ready(false, "ShuttingDown", "").unwrap();
    let add_late = async {
        sleep(SECOND).await;
        fleet.writer.add_node("late", fleet.server.transport())
    };
    let (_, added) = tokio::join!(fleet.writer.shutdown(10 * SECOND), add_late);
    assert!(matches!(added, Err(ConfigError::ShutDown)), "{added:?}");
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_shutdown_is_cancelled_is_removed_all_the_same() {
    // The shutdown is cancelled while it waits for a pod, for the Node, or for an Event.
    for resource in [Resource::Pod, Resource::Node, Resource::Event] {
        let fleet = Fleet::start(Config::for_nodes());
        let pods = fleet.create("n0", 0..1).await;
        let Registered { node, handle, proxy } = fleet.at_rest(1).await.remove(0);
        proxy.set(failing(resource));
        make_ready(&node, &pods);
        handle.set_ready(false, "ShuttingDown", "").unwrap();
        handle.event(EventType::Warning, "Rebooting", "");
        timeout(2 * SECOND, node.shutdown(HOUR)).await.unwrap_err();

        sleep(SECOND).await;
        proxy.clear_log();
        sleep(60 * SECOND).await;
        assert_eq!(proxy.log().len(), 0, "{resource:?}: its Lease must not be renewed");
        let (again, _) = fleet.add("n0");
        make_ready(&again, &pods);
        assert_eq!((again.flush(HOUR).await, again.stats().pods), (vec![], 1), "{resource:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_list_leaves_out_a_refused_registration_that_was_replaced() {
    for call in Call::ALL {
        let fleet = Fleet::start(Config::for_nodes());
        let (node, proxy) = fleet.add("n0");
        proxy.set(|sent| {
            if sent.verb == Kind::Create { Fault::status(422, "Invalid") } else { Fault::None }
        });
        node.register(Default::default()).unwrap();
        assert_eq!(node.flush(SECOND).await.len(), 1);
        proxy.heal();
        node.register(Default::default()).unwrap();
        assert_eq!(call.make(&fleet, SECOND).await.0, [], "{call:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_writer_whose_shutdown_is_cancelled_renews_no_more_leases() {
    let fleet = Fleet::start(Config::for_nodes());
    let Registered { handle, proxy, .. } = fleet.at_rest(1).await.remove(0);
    proxy.set(failing(Resource::Node));
    handle.set_ready(false, "ShuttingDown", "").unwrap();
    timeout(SECOND, fleet.writer.shutdown(HOUR)).await.unwrap_err();
    proxy.clear_log();
    sleep(60 * SECOND).await;
    assert_eq!(proxy.log().len(), 0);
}
