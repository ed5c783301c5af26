//! The Node object.

use super::*;
use podstatus::{Budget, ConfigError, Error, NodeChange, Obstacle};
use tokio::time::sleep;

scenarios!(
    a_node_is_created_ready_with_a_lease_that_it_owns,
    an_adopted_node_keeps_what_others_gave_it,
    addresses_are_replaced_whole_and_in_order,
    what_the_agent_drops_is_removed_and_then_free_for_others,
    a_restart_costs_no_write,
    our_fields_are_repaired_and_the_agent_sees_a_cordon,
    a_refused_field_keeps_no_node_from_being_ready,
    a_manifest_that_a_node_may_not_create_is_refused,
    a_deleted_node_is_reported_and_stays_deleted,
    a_node_that_others_keep_editing_is_still_written,
    a_field_that_the_server_is_too_old_for_is_no_obstacle,
);

fn set_capacity(me: &NodeHandle, name: &str, amount: &str) -> Ticket {
    edit(me, json!({"capacity": {name: amount}}))
}

async fn a_node_is_created_ready_with_a_lease_that_it_owns(world: World) {
    let taint = json!({"key": "mine", "effect": "NoSchedule"});
    let given = json!({"metadata": {"labels": {"pool": "fast"}, "uid": "stale", "resourceVersion": "7"}, "spec": {"taints": [taint]}});
    let (writer, me) = world.registered(given).await;
    let (node, lease) = (world.stored_node().await, world.stored_lease().await);
    assert!(is_ready(&node["status"]));
    assert_eq!(condition_of(&node["status"], "MemoryPressure")["status"], "False");
    assert_eq!(node["status"]["allocatable"], json!({"cpu": "4", "memory": "8Gi", "pods": "110"}));
    assert_eq!(
        (&node["metadata"]["labels"]["pool"], &node["spec"]["taints"][0]),
        (&json!("fast"), &taint)
    );
    assert_eq!(untyped(&me.node())["status"], node["status"]);

    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": world.node, "uid": node["metadata"]["uid"]});
    assert_eq!(lease["metadata"]["ownerReferences"], json!([owner]));
    assert_eq!(lease["spec"]["holderIdentity"], world.node);
    let requests = writer.stats().node_requests;
    assert_eq!((requests.created, requests.patched), (1, 0));
}

async fn an_adopted_node_keeps_what_others_gave_it(world: World) {
    let theirs = json!({
        "metadata": {"name": world.node, "labels": {"pool": "theirs", "kubernetes.io/os": "plan9"}},
        "spec": {"unschedulable": true, "taints": [{"key": "theirs", "effect": "NoExecute"}]},
        "status": {"capacity": {"cpu": "1", "example.com/gpu": "2"}, "conditions": [condition("Theirs", true)]},
    });
    let before = untyped(&world.nodes().create(&Default::default(), &typed(theirs)).await.unwrap());
    let labels = json!({"pool": "ours", "kubernetes.io/os": "linux"});
    let (_writer, me) =
        world.registered(json!({"metadata": {"labels": labels}, "spec": {"taints": []}})).await;
    set_capacity(&me, "cpu", "8").await.unwrap();

    let node = world.stored_node().await;
    assert_eq!(
        (&node["spec"], &node["metadata"]["uid"]),
        (&before["spec"], &before["metadata"]["uid"])
    );
    assert_eq!(
        node["metadata"]["labels"],
        json!({"pool": "theirs", "kubernetes.io/os": "linux", "kubernetes.io/hostname": world.node})
    );
    for list in ["capacity", "allocatable"] {
        assert_eq!(
            [&node["status"][list]["cpu"], &node["status"][list]["example.com/gpu"]],
            ["8", "2"]
        );
    }
    assert!(is_ready(&node["status"]));
    assert_eq!(condition_of(&node["status"], "Theirs"), &condition("Theirs", true));
}

async fn addresses_are_replaced_whole_and_in_order(world: World) {
    let (_writer, me) = world.registered(json!({})).await;
    let listed = |all: &[&str]| -> Value {
        all.iter().map(|ip| json!({"type": "InternalIP", "address": ip})).collect()
    };
    let (v4, v6) = ("10.0.0.1", "fd00::1");
    for (given, stored) in
        [(&[v4, v6][..], &[v4, v6][..]), (&[v6, v4, v6], &[v6, v4]), (&[v4], &[v4]), (&[], &[])]
    {
        me.update(|status| status.addresses = typed(listed(given))).unwrap().await.unwrap();
        let addresses = world.stored_node().await["status"]["addresses"].as_array().cloned();
        assert_eq!(json!(addresses.unwrap_or_default()), listed(stored));
    }
    assert_eq!(world.verbs_sent(Resource::Node), [Kind::Patch; 4]);
}

async fn what_the_agent_drops_is_removed_and_then_free_for_others(world: World) {
    let extras = json!({"status": {"capacity": {"example.com/gpu": "1"}, "conditions": [condition("Ours", true)]}});
    drop(world.registered(extras.clone()).await);
    // The agent drops the extras before the new writer has seen the Node.
    let writer = world.writer();
    let me = writer.register(manifest(extras)).unwrap();
    me.update(|status| *status = manifest(json!({})).status.unwrap()).unwrap().await.unwrap();
    let status = world.stored_node().await["status"].take();
    assert!(is_ready(&status) && condition_of(&status, "Ours").is_null());
    assert!(
        status["capacity"]["example.com/gpu"].is_null()
            && status["allocatable"]["example.com/gpu"].is_null()
    );

    world.edit_node_status(json!({"capacity": {"example.com/gpu": "3"}})).await;
    set_capacity(&me, "cpu", "2").await.unwrap();
    assert_eq!(world.stored_node().await["status"]["capacity"]["example.com/gpu"], "3");
}

async fn a_restart_costs_no_write(world: World) {
    let status = json!({"status": {
        "nodeInfo": merged(untyped(&k8s_openapi::api::core::v1::NodeSystemInfo::default()), json!({"osImage": "é\u{2028}"})),
        "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
        "images": [{"names": ["app"], "sizeBytes": 0}],
        "conditions": [{"type": "Ours", "status": "False", "reason": ""}],
    }});
    drop(world.registered(status.clone()).await);
    let (node, lease) = (world.stored_node().await, world.stored_lease().await);

    let writer = world.start(world.config().clock(world.clock_ahead(seconds(60))));
    let me = writer.register(manifest(status)).unwrap();
    me.set_ready(true, "AgentReady", "").unwrap().await.unwrap();
    until(async || world.stored_lease().await["spec"] != lease["spec"]).await;
    assert_eq!(world.stored_node().await, node);
    assert_eq!(
        (world.verbs_sent(Resource::Node), world.verbs_sent(Resource::Lease)),
        (vec![], vec![Kind::Get, Kind::Replace])
    );

    // `lastTransitionTime` moves with a new status, but not with a new reason.
    let since = async || {
        condition_of(&world.stored_node().await["status"], "Ready")["lastTransitionTime"].clone()
    };
    let first = since().await;
    me.set_ready(true, "Other", "").unwrap().await.unwrap();
    assert_eq!(since().await, first);
    me.set_ready(false, "Down", "").unwrap().await.unwrap();
    assert_ne!(since().await, first);
}

async fn our_fields_are_repaired_and_the_agent_sees_a_cordon(world: World) {
    let (_writer, me) = world.registered(json!({})).await;
    world.mark_unknown().await;
    until(async || world.readiness().await == "True").await;
    world.edit_node_status(json!({"allocatable": {"cpu": "1"}})).await;
    until(async || world.stored_node().await["status"]["allocatable"]["cpu"] == "4").await;
    let status = world.stored_node().await["status"].take();
    assert!(
        !status.to_string().contains("Unknown") && !status.to_string().contains("Silent"),
        "{status}"
    );

    let mut changes = me.changes();
    let spec =
        json!({"unschedulable": true, "podCIDR": "10.1.0.0/24", "podCIDRs": ["10.1.0.0/24"]});
    world.edit_node(json!({"spec": spec})).await;
    while !matches!(changes.next().await.unwrap(), NodeChange::Changed(node) if untyped(&node.spec)["podCIDRs"] == spec["podCIDRs"])
    {
    }
    assert_eq!(me.node().unwrap().spec.unwrap().unschedulable, Some(true));
    me.stored().await.unwrap();
    assert_eq!(world.verbs_sent(Resource::Node), [Kind::Patch; 2]);
}

async fn a_refused_field_keeps_no_node_from_being_ready(world: World) {
    let (_writer, me) = world.registered(json!({})).await;
    for amount in ["-1", "lots"] {
        assert!(matches!(set_capacity(&me, "cpu", amount).await, Err(Error::Refused(_))));
        world.mark_unknown().await;
        until(async || world.readiness().await == "True").await;
    }
    assert!(matches!(
        next_trouble_or_deletion(&mut me.changes()).await,
        Some(NodeChange::Trouble(Obstacle::Denied { .. }))
    ));
    set_capacity(&me, "cpu", "2").await.unwrap();
    assert_eq!(world.stored_node().await["status"]["capacity"]["cpu"], "2");
}

async fn a_manifest_that_a_node_may_not_create_is_refused(world: World) {
    let writer = world.writer();
    let me = writer
        .register(manifest(json!({"metadata": {"labels": {"node-role.kubernetes.io/boss": ""}}})))
        .unwrap();
    let error = me.stored().await.unwrap_err();
    assert!(
        matches!(error, Error::Refused(_)) && error.to_string().contains("node-role"),
        "{error}"
    );
    assert!(world.stored_node().await.is_null() && world.stored_lease().await.is_null());

    writer.register(manifest(json!({}))).unwrap().stored().await.unwrap();
    until(async || world.stored_lease().await.is_object()).await;
}

async fn a_deleted_node_is_reported_and_stays_deleted(world: World) {
    let (writer, me) = world.registered(json!({})).await;
    let mut changes = me.changes();
    world.nodes().delete(&world.node, &Default::default()).await.unwrap();
    assert_eq!(next_trouble_or_deletion(&mut changes).await, Some(NodeChange::Deleted));
    assert_eq!((changes.next().await, me.node()), (None, None));
    assert_eq!(me.set_ready(true, "", "").unwrap_err(), Error::NodeDeleted);
    assert!(world.stored_node().await.is_null());

    let me = writer.register(manifest(json!({}))).unwrap();
    me.stored().await.unwrap();
    let uid = me.node().unwrap().metadata.uid.unwrap();
    until(async || world.stored_lease().await["metadata"]["ownerReferences"][0]["uid"] == uid)
        .await;
}

#[tokio::test(start_paused = true)]
async fn registering_needs_one_node_of_that_name() {
    let world = World::stand_in();
    let is_invalid = |result| matches!(result, Err(ConfigError::Invalid { .. }));
    assert!(is_invalid(world.fed_writer().register(manifest(json!({})))));
    let writer = world.writer();
    assert!(is_invalid(writer.register(manifest(json!({"metadata": {"name": "another"}})))));
    let me = writer.register(manifest(json!({"metadata": {"name": world.node}}))).unwrap();
    assert!(is_invalid(writer.register(manifest(json!({})))));

    me.set_ready(false, "Leaving", "").unwrap();
    assert_eq!(writer.shutdown(PATIENCE).await, []);
    assert_eq!(world.readiness().await, "False");
    assert_eq!(next_trouble_or_deletion(&mut me.changes()).await, None);
    assert_eq!(me.set_ready(true, "", "").unwrap_err(), Error::ShutDown);
    assert!(matches!(writer.register(manifest(json!({}))), Err(ConfigError::ShutDown)));
}

#[tokio::test(start_paused = true)]
async fn changes_coalesce_and_readiness_goes_first() {
    let world = World::stand_in();
    let pods = world.create_many(50).await;
    let (writer, me) = world.registered(json!({})).await;
    let handles: Vec<_> = writer.track_all(&pods).into_iter().map(Result::unwrap).collect();
    writer.flush(PATIENCE).await;
    writer.set_budget(Budget::new(1.0, 1)).unwrap();
    for pod in &handles {
        pod.publish(status("Running", up(), false)).unwrap();
    }
    sleep(seconds(3)).await;

    let tickets: Vec<_> =
        (1..100).map(|cpus| set_capacity(&me, "cpu", &cpus.to_string())).collect();
    assert!(wait_for([me.set_ready(false, "Down", "").unwrap()]).await <= seconds(2));
    assert_eq!(wait_for(tickets).await, Duration::ZERO);
    assert_eq!(world.verbs_sent(Resource::Node), [Kind::Patch]);
    assert_eq!(world.stored_node().await["status"]["capacity"]["cpu"], "99");
}

#[tokio::test(start_paused = true)]
async fn a_write_that_was_given_up_cannot_land_on_a_later_status() {
    let world = World::stand_in();
    let origin = Instant::now();
    let config = world.config().clock(move || std::time::UNIX_EPOCH + origin.elapsed());
    let (_writer, me) = world.register_on(world.start(config), json!({})).await;
    sleep(seconds(2)).await;
    let (landed, code) = tokio::sync::oneshot::channel();
    let late =
        Fault::DeliverLate(Box::pin(sleep(seconds(5))), Box::new(|code| _ = landed.send(code)));
    world.inject_fault_once(|sent| sent.verb == Kind::Patch, late);
    me.set_ready(false, "Down", "").unwrap();
    sleep(millis(10)).await;
    me.set_ready(true, "AgentReady", "").unwrap().await.unwrap();
    assert_eq!((code.await, world.readiness().await), (Ok(409), json!("True")));
}

async fn a_node_that_others_keep_editing_is_still_written(world: World) {
    let (_writer, me) = world.registered(json!({})).await;
    world.proxy.set(|_| Fault::RoundTrip(millis(400)));
    let editing = async {
        for count in 0.. {
            world
                .edit_node(json!({"metadata": {"annotations": {"count": count.to_string()}}}))
                .await;
            sleep(millis(10)).await;
        }
    };
    tokio::select! {
        stored = me.set_ready(false, "Down", "").unwrap() => stored.unwrap(),
        () = editing => {}
    }
    assert!(world.verbs_sent(Resource::Node).len() <= 4, "{:?}", world.verbs_sent(Resource::Node));
}

async fn a_field_that_the_server_is_too_old_for_is_no_obstacle(world: World) {
    let (_writer, me) = world.registered(json!({})).await;
    let newer = json!({"status": {"declaredFeatures": ["New"], "capacity": {"cpu": "2"}}});
    me.update(|status| *status = manifest(newer.clone()).status.unwrap()).unwrap().await.unwrap();
    me.update(|_| {}).unwrap().await.unwrap();
    assert_eq!(world.stored_node().await["status"]["capacity"]["cpu"], "2");
    assert_eq!(world.verbs_sent(Resource::Node), [Kind::Patch]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_replaced_unseen_counts_as_deleted() {
    let world = World::stand_in();
    let (_writer, me) = world.registered(json!({})).await;
    world.proxy.hold_events(true);
    world.nodes().delete(&world.node, &Default::default()).await.unwrap();
    let another = typed(json!({"metadata": {"name": world.node}}));
    let another = world.nodes().create(&Default::default(), &another).await.unwrap();
    assert_eq!(me.set_ready(false, "Down", "").unwrap().await, Err(Error::NodeDeleted));
    assert_eq!(world.stored_node().await, untyped(&another));
}

#[tokio::test(start_paused = true)]
async fn what_a_restore_of_etcd_loses_is_put_back() {
    let world = World::stand_in();
    let (_writer, me) = world.registered(json!({})).await;
    let server = world.stand_in.as_ref().unwrap();
    let backup = server.snapshot();
    set_capacity(&me, "cpu", "9").await.unwrap();
    sleep(seconds(30)).await;
    server.restore(&backup);
    let is_back = async || world.stored_node().await["status"]["capacity"]["cpu"] == "9";
    assert!(time_until(is_back).await < seconds(10));
    sleep(seconds(11)).await;
    assert!(world.longest_lease_gap(seconds(30)).await < seconds(12));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_update_from_any_thread_is_lost() {
    let world = World::stand_in();
    let (_writer, me) = world.registered(json!({"status": {"capacity": {"pods": "0"}}})).await;
    let add_one = |status: &mut k8s_openapi::api::core::v1::NodeStatus| {
        let pods = status.capacity.as_mut().unwrap().get_mut("pods").unwrap();
        pods.0 = (pods.0.parse::<u32>().unwrap() + 1).to_string();
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..101 {
                    me.update(add_one).unwrap();
                }
            });
        }
    });
    me.stored().await.unwrap();
    assert_eq!(world.stored_node().await["status"]["capacity"]["pods"], "404");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_ends_is_got_over_and_a_lasting_one_costs_little() {
    let denial = || Fault::status(400, "admission webhook \"w\" denied the request: not now");
    for fault in [denial as fn() -> _, || Fault::status(400, "bad request")] {
        for (lasts, limit) in [(1, 5), (1200, 75)] {
            let world = World::stand_in();
            let (_writer, me) = world.registered(json!({})).await;
            world.inject_fault(|sent| sent.verb == Kind::Patch, fault);
            set_capacity(&me, "cpu", "2");
            assert!(matches!(
                me.set_ready(false, "Down", "").unwrap().await,
                Err(Error::Refused(_))
            ));
            sleep(seconds(lasts)).await;
            assert!(world.verbs_sent(Resource::Node).len() as u64 <= 3 + lasts / 15);
            world.proxy.heal();
            assert!(time_until(async || world.readiness().await == "False").await < seconds(limit));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn repairs_back_off_beside_a_refused_field() {
    let world = World::stand_in();
    let (_writer, me) = world.registered(json!({})).await;
    set_capacity(&me, "cpu", "-1").await.unwrap_err();
    for _ in 0..100 {
        world.mark_unknown().await;
        sleep(millis(100)).await;
    }
    assert!(world.verbs_sent(Resource::Node).len() < 15, "{:?}", world.verbs_sent(Resource::Node));
}

#[tokio::test(start_paused = true)]
async fn two_agents_that_disagree_back_off() {
    let world = World::stand_in();
    world.stand_in.as_ref().unwrap().set_round_trip(millis(10));
    let _first = world.registered(json!({})).await;
    let second = world.start(world.defaults());
    second.register(manifest(json!({"status": {"capacity": {"cpu": "1"}}}))).unwrap();
    sleep(seconds(5)).await;
    assert!(world.verbs_sent(Resource::Node).len() < 20);
    world.proxy.clear_log();
    sleep(seconds(60)).await;
    assert!(
        (1..=16).contains(&world.verbs_sent(Resource::Node).len()),
        "{:?}",
        world.verbs_sent(Resource::Node)
    );
    // The two agents fight over cpu, which must not delay the repair of Ready.
    world.mark_unknown().await;
    assert!(time_until(async || world.readiness().await == "True").await < seconds(2));
}

#[tokio::test(start_paused = true)]
async fn at_rest_a_node_costs_its_lease_and_a_report_every_five_minutes() {
    let world = World::stand_in();
    let (_writer, me) = world.registered(json!({})).await;
    for _ in 0..360 {
        set_capacity(&me, "cpu", "4").await.unwrap();
        sleep(seconds(10)).await;
    }
    let (reports, renewals) = (world.verbs_sent(Resource::Node), world.verbs_sent(Resource::Lease));
    assert!(
        (10..=12).contains(&reports.len()) && reports.iter().all(|verb| *verb == Kind::Patch),
        "{reports:?}"
    );
    assert!(
        (355..=365).contains(&renewals.len()) && renewals.iter().all(|verb| *verb == Kind::Replace)
    );
    let others = world.proxy.log().iter().filter(|sent| sent.verb != Kind::Watch).count();
    assert_eq!(others, reports.len() + renewals.len());
}

#[tokio::test(start_paused = true)]
async fn the_report_at_rest_is_routine_whatever_the_last_change_was() {
    let world = World::stand_in();
    let (writer, me) = world.registered(json!({})).await;
    me.set_ready(false, "Down", "").unwrap().await.unwrap();
    let counts = || Vec::from_iter(writer.stats().latency.iter().map(|(_, all)| all.count()));
    let before = counts();
    sleep(seconds(400)).await;
    assert_eq!(counts(), [before[0], before[1], before[2] + 1]);
}
