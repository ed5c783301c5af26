//! Events.

use super::*;
use podstatus::EventType::{Normal, Warning};
use podstatus::{Budget, Config, PodHandle};
use tokio::time::sleep;

scenarios!(
    events_are_found_as_kubectl_finds_them,
    repeats_are_counted_in_one_event,
    any_text_is_stored_or_cut,
    each_container_has_its_own_events_with_a_field_path,
    a_static_pods_events_are_found_under_its_mirrors_annotation,
);

async fn events_of(world: &World, writer: &Writer, pod: &PodHandle) -> Vec<Value> {
    writer.flush(PATIENCE).await;
    world.events_about("Pod", &pod.id().name, &pod.id().uid).await
}

fn column(events: &[Value], field: &str) -> Value {
    events.iter().map(|event| event[field].clone()).collect()
}

async fn events_are_found_as_kubectl_finds_them(world: World) {
    let (writer, me) = world.registered(json!({})).await;
    let pod = writer.track(&world.create("pod", json!({})).await).unwrap();
    pod.event(Normal, "Started", "Started container app");
    me.event(Warning, "Rebooted", "It was turned off and on");
    let [event] = events_of(&world, &writer, &pod).await.try_into().unwrap();
    assert_eq!(
        [&event["type"], &event["reason"], &event["message"]],
        ["Normal", "Started", "Started container app"]
    );
    assert_eq!(event["source"], json!({"component": "podstatus", "host": world.node}));
    assert!(
        event["count"] == 1
            && event["firstTimestamp"].is_string()
            && event["lastTimestamp"].is_string()
    );
    let [event] = world.events_about("Node", &world.node, &world.node).await.try_into().unwrap();
    assert_eq!([&event["type"], &event["metadata"]["namespace"]], ["Warning", "default"]);
    assert_eq!(world.verbs_sent(Resource::Event), [Kind::Create; 2]);
}

async fn repeats_are_counted_in_one_event(world: World) {
    let (writer, pod) = world.published(json!({}), running(true)).await;
    let repeat = async |times| {
        for _ in 0..times {
            pod.event(Warning, "BackOff", "again");
        }
        events_of(&world, &writer, &pod).await
    };
    world.inject_fault_once(about(Resource::Event), Fault::LoseAnswer);
    assert_eq!(column(&repeat(1).await, "count"), json!([1]));
    world.proxy.set(|_| Fault::RoundTrip(millis(200)));
    world.proxy.clear_log();
    let began = Instant::now();
    for _ in 0..100 {
        pod.event(Warning, "BackOff", "again");
    }
    // This is 0 unless the machine stalled in the loop. Each round trip allows one more write.
    let round_trips = began.elapsed().as_millis() as usize / 200;
    let events = repeat(0).await;
    assert_eq!(column(&events, "count"), json!([101]));
    assert!(world.verbs_sent(Resource::Event).len() <= 2 + round_trips);

    // The server deletes an Event when it expires. The next repeat creates it again.
    let all = Api::<Event>::namespaced(world.admin.clone(), &world.namespace);
    all.delete(events[0]["metadata"]["name"].as_str().unwrap(), &Default::default()).await.unwrap();
    assert_eq!(column(&repeat(1).await, "count"), json!([102]));
}

async fn each_container_has_its_own_events_with_a_field_path(world: World) {
    let spec =
        json!({"initContainers": [spec_of("init")], "containers": [spec_of("a"), spec_of("b")]});
    let (writer, pod) = world.tracked(json!({"spec": spec})).await;
    for container in ["a", "b", "init", "b", "not}in{the spec"] {
        pod.container_event(container, Warning, "Unhealthy", "Readiness probe failed");
    }
    let events = events_of(&world, &writer, &pod).await;
    let field_paths =
        Value::from_iter(events.iter().map(|it| it["involvedObject"]["fieldPath"].clone()));
    let expected =
        json!(["spec.containers{a}", "spec.containers{b}", "spec.initContainers{init}", null]);
    assert_eq!((field_paths, column(&events, "count")), (expected, json!([1, 2, 1, 1])));
}

async fn a_static_pods_events_are_found_under_its_mirrors_annotation(world: World) {
    let metadata = json!({"uid": "local", "namespace": world.namespace});
    let writer = world.writer();
    let pod = writer.track_static(&typed(pod_json("web", json!({"metadata": metadata})))).unwrap();
    // There is no mirror yet, so after a wait the Event is filed under the pod's own UID.
    pod.event(Normal, "Pulling", "");
    until(async || writer.stats().events.written == 1).await;
    assert_eq!(world.events_about("Pod", "web", "local").await.len(), 1);

    let annotations = json!({"kubernetes.io/config.mirror": "the-hash"});
    pod.container_event("app", Normal, "Started", "");
    world.create("web", json!({"metadata": {"annotations": annotations}})).await;
    pod.publish(running(true)).unwrap().await.unwrap();
    // A repeat files the earlier Event under the mirror's annotation too.
    pod.event(Normal, "Pulling", "");
    writer.flush(PATIENCE).await;
    let events = world.events_about("Pod", "web", "the-hash").await;
    assert_eq!(column(&events, "reason"), json!(["Pulling", "Started"]));
}

#[tokio::test(start_paused = true)]
async fn each_containers_first_events_are_written_however_many_containers_there_are() {
    let world = World::stand_in();
    let mut names: Vec<_> = (0..7).map(|number| format!("init-{number}")).collect();
    let init_containers: Vec<_> = names.iter().map(|name| spec_of(name)).collect();
    let (writer, pod) = world.tracked(json!({"spec": {"initContainers": init_containers}})).await;
    names.push("app".to_owned());
    for name in &names {
        for reason in ["Pulling", "Pulled", "Created", "Started"] {
            pod.container_event(name, Normal, reason, &format!("{reason} container {name}"));
        }
        sleep(seconds(1)).await;
    }
    let events = events_of(&world, &writer, &pod).await;
    assert_eq!(events.iter().filter(|event| event["reason"] == "Started").count(), 8);
    assert_eq!((events.len(), writer.stats().events.limited), (32, 0));
}

#[tokio::test(start_paused = true)]
async fn names_that_the_spec_lacks_share_the_pods_limit_on_spam() {
    let world = World::stand_in();
    let (writer, pod) = world.published(json!({}), running(true)).await;
    for number in 0..100 {
        pod.container_event(&format!("stranger-{number}"), Warning, "Failed", "");
        sleep(seconds(1)).await;
    }
    assert_eq!(writer.stats().events.written, 25);
}

async fn any_text_is_stored_or_cut(world: World) {
    let writer = world.writer();
    let name = format!("{}.{}", "a".repeat(235), "b".repeat(17));
    let pod = writer.track(&world.create(&name, json!({})).await).unwrap();
    let odd = "\"\\/\0\n\u{7f}\u{85}\u{2028}\u{ffff}😀 $patch ?a=b&c #";
    for text in ["", odd, &"€".repeat(1 << 20)] {
        for _ in 0..2 {
            pod.event(Normal, text, text);
            writer.flush(PATIENCE).await;
        }
    }
    let events = events_of(&world, &writer, &pod).await;
    assert_eq!(column(&events, "count"), json!([2, 2, 2]));
    assert_eq!([&events[1]["reason"], &events[1]["message"]], [odd, odd]);
    assert_eq!([&events[2]["reason"], &events[2]["message"]], [&"€".repeat(42), &"€".repeat(341)]);
}

#[tokio::test(start_paused = true)]
async fn spam_is_limited_but_hides_no_other_reason() {
    let world = World::stand_in();
    let (writer, pod) = world.published(json!({}), running(true)).await;
    for _ in 0..1000 {
        pod.event(Warning, "Unhealthy", "no answer");
        sleep(seconds(1)).await;
    }
    assert_eq!(world.verbs_sent(Resource::Event).len(), 25 + 3);
    pod.event(Warning, "Killing", "");
    assert_eq!(column(&events_of(&world, &writer, &pod).await, "count"), json!([901, 1]));
    let stats = writer.stats().events;
    assert_eq!((stats.recorded, stats.written, stats.limited, stats.waiting), (1001, 29, 972, 0));
}

#[tokio::test(start_paused = true)]
async fn slow_repeats_hide_no_other_reason_either() {
    for period in [11, 29, 59].map(|minutes| seconds(60 * minutes)) {
        let world = World::stand_in();
        let (writer, pod) = world.published(json!({}), running(true)).await;
        for _ in 0..20 {
            sleep(period).await;
            for reason in 0..20 {
                pod.event(Warning, &format!("Periodic{reason}"), "same");
            }
        }
        pod.event(Warning, "Killing", "");
        let events = events_of(&world, &writer, &pod).await;
        assert!(events.iter().any(|event| event["reason"] == "Killing"), "every {period:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_outlasts_an_outage_of_a_minute_and_a_half() {
    let world = World::stand_in();
    let (writer, pod) = world.published(json!({}), running(true)).await;
    world.inject_fault(|_| true, || Fault::LoseRequest);
    pod.event(Normal, "Started", "");
    sleep(seconds(90)).await;
    world.proxy.heal();
    assert_eq!(events_of(&world, &writer, &pod).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn many_messages_for_one_reason_are_combined() {
    let world = World::stand_in();
    let (writer, pod) = world.published(json!({}), running(true)).await;
    for number in 0..500 {
        pod.event(Warning, "Failed", &format!("try {number}"));
    }
    let events = events_of(&world, &writer, &pod).await;
    assert_eq!(column(&events, "count"), json!([1, 1, 1, 1, 1, 1, 1, 1, 1, 491]));
    assert_eq!(events[9]["message"], "(combined from similar events): try 499");
}

#[tokio::test(start_paused = true)]
async fn an_event_is_tried_again_only_if_that_may_help_and_not_for_ever() {
    for (fault, requests) in [
        ((|| Fault::code(503)) as fn() -> _, 36),
        (|| Fault::status(403, "User \"u\" cannot create resource \"events\""), 1),
        (|| Fault::status(400, "admission webhook \"w\" denied the request"), 1),
    ] {
        let world = World::stand_in();
        let (writer, pod) = world.published(json!({}), running(true)).await;
        world.inject_fault(about(Resource::Event), fault);
        pod.event(Normal, "Started", "");
        sleep(seconds(3600)).await;
        let stats = writer.stats().events;
        assert_eq!(
            (world.verbs_sent(Resource::Event).len(), stats.failed, stats.waiting),
            (requests, 1, 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_events_delays_no_status_and_the_oldest_are_dropped() {
    let mut bounds = Bounds::default();
    for (what, fault) in [
        ("wait", (|| Fault::None) as fn() -> _),
        ("hang", || Fault::Stall),
        ("get 429", || Fault::code(429).retry_after(60)),
    ] {
        let world = World::stand_in();
        let pods = world.create_many(250).await;
        let writer = world.start(world.defaults());
        let pods: Vec<_> = writer.track_all(&pods).into_iter().map(Result::unwrap).collect();
        writer.flush(PATIENCE).await;
        sleep(seconds(5)).await;
        world.inject_fault(about(Resource::Event), fault);
        for reason in 0..20 {
            for pod in pods.iter() {
                pod.event(Normal, &format!("Reason{reason}"), "");
            }
        }
        sleep(seconds(5)).await;
        let stats = writer.stats();
        assert!(
            stats.events.dropped > 500 && stats.events.waiting <= 4096 + 64,
            "{:?}",
            stats.events
        );
        assert_eq!(stats.events.dropped + stats.events.written + stats.events.waiting as u64, 5000);
        assert_eq!(
            (stats.oldest_unconfirmed, stats.in_outage, stats.backing_off),
            (None, false, 0)
        );

        let routine =
            pods[..40].iter().map(|pod| pod.publish(typed(json!({"message": "hello"}))).unwrap());
        bounds.at_most(
            format!("40 routine changes while 5,000 Events {what}"),
            wait_for(routine).await,
            millis(10),
        );

        world.proxy.heal();
        writer.set_budget(Budget::unlimited()).unwrap();
        until(async || writer.stats().events.waiting == 0).await;
        let reasons = column(&events_of(&world, &writer, &pods[249]).await, "reason");
        let has = |reason: &str| reasons.as_array().unwrap().contains(&reason.into());
        assert!(has("Reason19") && !has("Reason1"), "{reasons}");
    }
    bounds.check();
}

#[tokio::test(start_paused = true)]
async fn events_that_a_shutdown_cuts_short_count_as_dropped() {
    let world = World::stand_in();
    let writer = Writer::for_nodes(world.dated(Config::for_nodes())).unwrap();
    let node = writer.add_node(&world.node, world.proxy.client().into()).unwrap();
    world.inject_fault(about(Resource::Event), || Fault::Stall);
    node.register(manifest(json!({}))).unwrap().event(Normal, "Starting", "");
    sleep(seconds(2)).await;
    node.shutdown(seconds(1)).await;
    let stats = writer.stats().events;
    assert_eq!((world.verbs_sent(Resource::Event).len(), stats.dropped, stats.waiting), (1, 1, 0));
}
