//! Serves a writer's statistics to Prometheus: `metrics [ADDRESS]`, then fetch `/metrics`.
//!
//! The writer runs on the stand-in, an in-process fake of the API server. It has one node, and one
//! pod whose readiness keeps changing. `WriterMetrics` is the part to copy into an agent.

use hyper::{Response, header::CONTENT_TYPE, server::conn::http1, service::service_fn};
use podstatus::{Config, EventType, LaneStats, Writer, kube, testing::StandIn};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;
use serde_json::{from_value, json};
use std::{error::Error, fmt, sync::Arc, time::Duration};

#[derive(Debug)]
struct WriterMetrics(Arc<Writer>);

impl Collector for WriterMetrics {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let stats = self.0.stats();
        let watch = stats.watch.clone().unwrap_or_default();
        let oldest = stats.oldest_unconfirmed.unwrap_or_default();
        let silence = stats.feeds.iter().map(|feed| feed.silent_for).max().unwrap_or_default();
        for (name, help, value) in [
            ("pods", "Pods tracked", stats.pods as f64),
            ("pods_held", "Pods whose terminal phase waits for containers", stats.held as f64),
            ("pods_backing_off", "Pods waiting after a failure", stats.backing_off as f64),
            ("pods_lingering", "Pods whose change waits for later ones", stats.lingering as f64),
            ("requests_in_flight", "Pods with a request in flight", stats.in_flight as f64),
            (
                "oldest_unconfirmed_seconds",
                "Age of the oldest unconfirmed change",
                oldest.as_secs_f64(),
            ),
            (
                "lease_age_seconds",
                "Longest time since a node's last renewal",
                stats.leases.oldest.unwrap_or_default().as_secs_f64(),
            ),
            ("events_waiting", "Events not written yet", stats.events.waiting as f64),
            ("feed_silent_seconds", "Longest silence of a feed", silence.as_secs_f64()),
            ("outage", "1 while writes keep failing", u8::from(stats.in_outage).into()),
            (
                "watch_connected",
                "1 while the writer's own watch is open",
                u8::from(watch.connected).into(),
            ),
        ] {
            out.encode_descriptor(name, help, None, Gauge)?.encode_gauge(&value)?;
        }
        for (name, help, value) in [
            ("publishes", "Accepted calls on pods", stats.publishes),
            (
                "coalesced",
                "Statuses replaced by a later one before they were sent",
                stats.coalesced,
            ),
            ("suppressed", "Publishes that the server held already", stats.suppressed),
            ("repairs", "Writes that no publish caused", stats.repairs),
            ("events_recorded", "Events that the agent recorded", stats.events.recorded),
            ("lists", "Lists of the node's pods", watch.lists),
            ("watch_failures", "Lists and watches that failed", watch.failures),
        ] {
            out.encode_descriptor(name, help, None, Counter)?
                .encode_counter::<NoLabelSet, _, u64>(&value, None)?;
        }

        for (name, help, outcomes) in [
            ("requests", "Requests about pods", Vec::from_iter(stats.requests.iter())),
            ("node_requests", "Requests about Nodes", stats.node_requests.iter().collect()),
            ("lease_renewals", "Attempts to renew a Lease", stats.leases.iter().collect()),
            ("events", "What became of Events", stats.events.iter().collect()),
        ] {
            let mut family = out.encode_descriptor(name, help, None, Counter)?;
            for (outcome, count) in outcomes {
                family
                    .encode_family(&[("outcome", outcome)])?
                    .encode_counter::<NoLabelSet, _, u64>(&count, None)?;
            }
        }
        type Figure = fn(&LaneStats) -> f64;
        let of_lanes: [(&str, &str, Figure); 5] = [
            ("lane_budget", "Requests a second that a lane may make", |lane| {
                lane.budget.per_second()
            }),
            ("lane_waiting", "Requests waiting for a first attempt", |lane| lane.waiting as f64),
            ("lane_backing_off", "Requests waiting for a retry", |lane| lane.backing_off as f64),
            ("lane_in_flight", "Requests in flight", |lane| lane.in_flight as f64),
            ("lane_oldest_seconds", "Age of the oldest request that is not done", |lane| {
                lane.oldest.unwrap_or_default().as_secs_f64()
            }),
        ];
        for (name, help, figure) in of_lanes {
            let mut family = out.encode_descriptor(name, help, None, Gauge)?;
            for (label, lane) in stats.lanes.iter() {
                family.encode_family(&[("lane", label)])?.encode_gauge(&figure(lane))?;
            }
        }
        let mut waiting =
            out.encode_descriptor("pods_waiting", "Pods waiting in the queue", None, Gauge)?;
        for (level, pods) in stats.waiting.iter() {
            waiting.encode_family(&[("level", level.name())])?.encode_gauge(&(*pods as i64))?;
        }
        let help = "Time from the first unconfirmed change of a pod or a Node until it is stored";
        let mut latency =
            out.encode_descriptor("confirm_duration_seconds", help, None, Histogram)?;
        for (level, times) in stats.latency.iter() {
            let seconds = |bound: Duration| {
                if bound == Duration::MAX { f64::INFINITY } else { bound.as_secs_f64() }
            };
            let buckets: Vec<_> =
                times.buckets().map(|(bound, count)| (seconds(bound), count)).collect();
            let labels = [("level", level.name())];
            latency.encode_family(&labels)?.encode_histogram::<NoLabelSet>(
                times.sum().as_secs_f64(),
                times.count(),
                &buckets,
                None,
            )?;
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut registry = Registry::with_prefix("podstatus");
    registry.register_collector(Box::new(WriterMetrics(busy_writer().await?)));
    let registry = Arc::new(registry);

    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:9100".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("http://{}/metrics", listener.local_addr()?);
    loop {
        let (socket, registry) = (listener.accept().await?.0, registry.clone());
        let page = service_fn(move |_| {
            let mut body = String::new();
            let page = text::encode(&mut body, &registry).map(|()| {
                let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
                let mut page = Response::new(body);
                page.headers_mut()
                    .insert(CONTENT_TYPE, hyper::header::HeaderValue::from_static(format));
                page
            });
            std::future::ready(page)
        });
        tokio::spawn(
            http1::Builder::new().serve_connection(hyper_util::rt::TokioIo::new(socket), page),
        );
    }
}

async fn busy_writer() -> Result<Arc<Writer>, Box<dyn Error>> {
    let server = StandIn::new();
    server.set_round_trip(Duration::from_millis(20));
    let spec = json!({"nodeName": "node-a", "containers": [{"name": "app", "image": "app"}]});
    let pod = from_value(json!({"metadata": {"name": "web"}, "spec": spec}))?;
    let pod =
        kube::Api::default_namespaced(server.client()).create(&Default::default(), &pod).await?;

    let writer =
        Arc::new(Writer::with_client(server.node_client("node-a"), Config::for_node("node-a"))?);
    writer.register(Default::default())?.stored().await?;
    let handle = writer.track(&pod)?;
    handle.event(EventType::Normal, "Started", "Started container app");
    let running = json!({"name": "app", "containerID": "pretend://app", "state": {"running": {}}});
    handle
        .publish(from_value(json!({"phase": "Running", "containerStatuses": [running]}))?)?
        .await?;
    tokio::spawn(async move {
        for ready in [true, false].into_iter().cycle() {
            handle.set_container_ready("pretend://app", ready);
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    });
    Ok(writer)
}
