//! Writes of the Node that conflict, land late, or are refused or altered.

use super::*;
use podstatus::{Error, NodeChange, Obstacle, Refusal};
use tokio::sync::oneshot;
use tokio::time::sleep;

scenarios!(
    a_write_that_was_held_up_after_conflicts_cannot_land_late,
    addresses_stay_whole_when_another_clients_land_first,
    every_kind_of_change_gets_past_clients_that_keep_writing,
    a_write_that_a_webhook_alters_is_reported_and_repaired,
    a_resource_that_a_webhook_adds_at_the_creation_stays,
    an_invalid_field_costs_only_itself,
    an_invalid_field_does_not_make_the_writer_undo_what_others_write,
    a_change_that_was_refused_is_made_once_the_server_allows_it,
    a_node_is_created_without_its_invalid_field,
    a_resource_whose_name_is_a_patch_directive_is_stored_as_text,
    a_dropped_resource_that_a_webhook_keeps_allocatable_is_reported_and_removed,
    a_node_is_read_if_only_its_list_fails,
);

const GPU: &str = "example.com/gpu";

fn patches_the_node(sent: &Sent) -> bool {
    about(Resource::Node)(sent) && sent.verb == Kind::Patch
}

impl World {
    /// The next patches of the Node meet `conflicts` conflicts, and then `fault`.
    fn after_conflicts(&self, conflicts: usize, fault: Fault) {
        let conflict = || Fault::status(409, "the object has been modified");
        let mut faults = std::iter::repeat_with(conflict).take(conflicts).chain([fault]);
        self.proxy.set(move |sent| {
            let fault = if patches_the_node(sent) { faults.next() } else { None };
            fault.unwrap_or(Fault::None)
        });
    }

    /// Rewrites the body of the next `count` patches of the Node, as a mutating webhook might.
    fn alter_patches(&self, mut count: usize, changes: Value) {
        self.proxy.set(move |sent| {
            if !patches_the_node(sent) || count == 0 {
                return Fault::None;
            }
            count -= 1;
            Fault::Rewrite(merged(sent.json(), changes.clone()).to_string().into())
        });
    }
}

async fn a_write_that_was_held_up_after_conflicts_cannot_land_late(world: World) {
    // The clock stands still, so the writer cannot count on a new heartbeat time to stop the late write.
    let frozen = world.clock_ahead(Duration::ZERO)();
    let (_writer, me) =
        world.register_on(world.start(world.config().clock(move || frozen)), json!({})).await;
    for (conflicts, expected_code) in [(0, 409), (2, 422)] {
        let ((release, released), (landed, code)) = (oneshot::channel::<()>(), oneshot::channel());
        let held = Fault::DeliverLate(
            Box::pin(async { _ = released.await }),
            Box::new(|code| _ = landed.send(code)),
        );
        world.proxy.clear_log();
        world.after_conflicts(conflicts, held);
        edit(&me, json!({"capacity": {GPU: "1"}}));
        until(async || {
            world.sent(Resource::Node).iter().filter(|it| patches_the_node(it)).count() > conflicts
        })
        .await;
        edit(&me, json!({"capacity": {GPU: null}})).await.unwrap();
        drop(release);
        assert_eq!(code.await, Ok(expected_code));
        let status = world.node_status().await;
        assert!(status["capacity"][GPU].is_null() && status["allocatable"][GPU].is_null());
    }
}

async fn addresses_stay_whole_when_another_clients_land_first(world: World) {
    let (_writer, me) = world.registered(json!({})).await;
    world.after_conflicts(2, Fault::After(seconds(2), Box::new(Fault::None)));
    let ours = addresses(&["10.0.0.1", "fd00::1"]);
    let ticket = edit(&me, json!({"addresses": ours}));
    until(async || {
        world.sent(Resource::Node).iter().filter(|it| patches_the_node(it)).count() >= 3
    })
    .await;
    world.proxy.hold_events(true);
    let theirs = json!([{"type": "ExternalIP", "address": "203.0.113.1"}, {"type": "InternalIP", "address": "10.9.9.9"}]);
    world.edit_node_status(json!({"addresses": theirs})).await;
    ticket.await.unwrap();
    assert_eq!(world.node_status().await["addresses"], ours);
}

async fn every_kind_of_change_gets_past_clients_that_keep_writing(world: World) {
    let first = json!({
        "nodeInfo": {"osImage": "<a & b>\u{2028}", "architecture": "old"}, "capacity": {"example.com/a~b": "1"},
        "conditions": [condition("Dropped", true), condition("Changed", true)], "addresses": addresses(&["10.0.0.1"]),
    });
    let (_writer, me) = world.registered(json!({"status": first})).await;
    let problem = |count: u32| json!({"conditions": [{"type": "Problem", "status": "False", "message": count.to_string()}]});
    world.edit_node_status(problem(0)).await;
    world.proxy.set(|_| Fault::RoundTrip(millis(400)));
    let writing = async {
        for count in 1.. {
            world.edit_node_status(problem(count)).await;
            sleep(millis(20)).await;
        }
    };
    let second = json!({
        "nodeInfo": {"osImage": "new", "architecture": "new"}, "capacity": {"example.com/a~b": null, GPU: "2"},
        "conditions": [condition("Changed", false), condition("Added", true), condition("Ready", false)],
        "addresses": addresses(&["fd00::1", "10.0.0.2"]), "images": [{"names": ["app"]}],
        "features": {"supplementalGroupsPolicy": true},
    });
    tokio::select! {
        stored = edit(&me, second.clone()) => stored.unwrap(),
        () = writing => {}
    }
    let node = world.stored_node().await;
    let status = &node["status"];
    assert_eq!(
        [&status["addresses"], &status["images"]],
        [&second["addresses"], &second["images"]]
    );
    assert_eq!(
        status["allocatable"],
        json!({"cpu": "4", "memory": "8Gi", "pods": "110", GPU: "2"})
    );
    assert_eq!(
        [&status["nodeInfo"]["osImage"], &node["metadata"]["labels"]["kubernetes.io/arch"]],
        ["new"; 2]
    );
    let mut types = types_of_conditions(status);
    assert_eq!(types.pop().unwrap(), "Ready");
    types.sort();
    assert_eq!(
        types,
        ["Added", "Changed", "DiskPressure", "MemoryPressure", "PIDPressure", "Problem"]
    );
    assert!(!is_ready(status) && condition_of(status, "Changed")["status"] == "False");
    assert!(world.verbs_sent(Resource::Node).len() <= 4, "{:?}", world.verbs_sent(Resource::Node));
}

async fn a_write_that_a_webhook_alters_is_reported_and_repaired(world: World) {
    let (_writer, me) = world.registered(json!({})).await;
    world.alter_patches(1, json!({"status": {"capacity": {"cpu": "3"}}}));
    let ticket = edit(&me, json!({"capacity": {"cpu": "16"}}));
    assert_eq!(ticket.await, Err(Error::Refused(Refusal::Altered)));
    until(async || world.node_status().await["capacity"]["cpu"] == "16").await;
    until(async || me.stored().await.is_ok()).await;
    assert_eq!(world.verbs_sent(Resource::Node), [Kind::Patch; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_field_that_is_always_altered_costs_about_a_request_a_minute() {
    let world = World::stand_in();
    let (_writer, me) = world.registered(json!({})).await;
    world.alter_patches(usize::MAX, json!({"status": {"capacity": {"cpu": "3"}}}));
    edit(&me, json!({"capacity": {"cpu": "16"}})).await.unwrap_err();
    let Some(NodeChange::Trouble(trouble)) = next_trouble_or_deletion(&mut me.changes()).await
    else {
        panic!("the agent was not told");
    };
    assert!(trouble.to_string().contains("capacity.cpu"), "{trouble}");
    sleep(seconds(1200)).await;
    assert!(world.verbs_sent(Resource::Node).len() <= 24, "{:?}", world.verbs_sent(Resource::Node));
    world.proxy.heal();
    assert!(
        time_until(async || world.node_status().await["capacity"]["cpu"] == "16").await
            < seconds(75)
    );
}

#[tokio::test(start_paused = true)]
async fn a_field_that_the_server_drops_is_sent_again_with_the_next_report() {
    let world = World::stand_in();
    let (_writer, me) = world.registered(json!({})).await;
    world.alter_patches(1, json!({"status": {"declaredFeatures": null}}));
    edit(&me, json!({"declaredFeatures": ["New"]})).await.unwrap();
    assert!(matches!(
        next_trouble_or_deletion(&mut me.changes()).await,
        Some(NodeChange::Trouble(Obstacle::Denied { message, .. })) if message.contains("declaredFeatures")
    ));
    sleep(seconds(299)).await;
    assert_eq!(world.verbs_sent(Resource::Node), [Kind::Patch]);
    sleep(seconds(32)).await;
    assert_eq!(world.verbs_sent(Resource::Node), [Kind::Patch; 2]);
    assert_eq!(world.node_status().await["declaredFeatures"], json!(["New"]));
}

async fn a_resource_that_a_webhook_adds_at_the_creation_stays(world: World) {
    world.proxy.set(|sent| {
        if about(Resource::Node)(sent) && sent.verb == Kind::Create {
            let added = json!({"status": {"capacity": {GPU: "1"}}});
            Fault::Rewrite(merged(sent.json(), added).to_string().into())
        } else {
            Fault::None
        }
    });
    let _node = world.registered(json!({})).await;
    let status = world.node_status().await;
    assert_eq!([&status["capacity"][GPU], &status["allocatable"][GPU]], ["1", "1"]);
}

async fn an_invalid_field_costs_only_itself(world: World) {
    let (_writer, me) = world.registered(json!({})).await;
    // The server names the first two fields in its answer, and not the others.
    let invalid = [("memory", "-1"), ("pods", "0.5"), ("memory", "lots"), ("pods", "")];
    for (round, (resource, amount)) in invalid.into_iter().enumerate() {
        let allocatable = merged(json!({"memory": null, "pods": null}), json!({resource: amount}));
        let together = json!({"allocatable": allocatable, "capacity": {GPU: round.to_string()}, "phase": "Running"});
        let Err(Error::Refused(Refusal::ByServer { left_out, .. })) = edit(&me, together).await
        else {
            panic!("{amount} was not refused");
        };
        assert_eq!(left_out, [format!("allocatable.{resource}")]);
        let cpus = (10 + round).to_string();
        edit(&me, json!({"capacity": {"cpu": cpus}})).await.unwrap_err();
        let expected = json!({"cpu": cpus, "memory": "8Gi", "pods": "110", GPU: round.to_string()});
        let status = world.node_status().await;
        assert_eq!([&status["capacity"], &status["allocatable"]], [&expected; 2]);
    }
    edit(&me, json!({"allocatable": null})).await.unwrap();
}

async fn an_invalid_field_does_not_make_the_writer_undo_what_others_write(world: World) {
    world.create_node(json!({"metadata": {"labels": {ZONE: "old"}}})).await;
    let writer = world.writer();
    let given = json!({
        "metadata": {"labels": {ZONE: "ours"}},
        "status": {"capacity": {GPU: "1"}, "allocatable": {"pods": "-1"}},
    });
    let me = writer.register(manifest(given)).unwrap();
    me.stored().await.unwrap_err();
    let network = |holds| json!([condition("NetworkUnavailable", holds)]);
    edit(&me, json!({"capacity": {GPU: null}, "conditions": network(false)})).await.unwrap_err();

    // The writer has set or removed each of these fields once, and they are now free for others.
    world.edit_node(json!({"metadata": {"labels": {ZONE: "theirs"}}})).await;
    let capacity = json!({GPU: "1", "hugepages-2Mi": "1Gi"});
    world.edit_node_status(json!({"capacity": capacity, "conditions": network(true)})).await;
    edit(&me, json!({"capacity": {"cpu": "2"}})).await.unwrap_err();

    let node = world.stored_node().await;
    let status = &node["status"];
    assert_eq!(
        [
            &node["metadata"]["labels"][ZONE],
            &status["capacity"][GPU],
            &status["capacity"]["hugepages-2Mi"],
            &condition_of(status, "NetworkUnavailable")["status"],
        ],
        ["theirs", "1", "1Gi", "True"]
    );
}

/// The label is written only on adoption, and the condition only when the agent changes it.
async fn a_change_that_was_refused_is_made_once_the_server_allows_it(world: World) {
    world.create_node(json!({"metadata": {"labels": {ZONE: "old"}}})).await;
    world.inject_fault(
        |sent| patches_the_node(sent) && sent.json().to_string().contains("unwelcome"),
        || Fault::status(400, "admission webhook \"w\" denied the request: no"),
    );
    let writer = world.writer();
    let given = json!({"metadata": {"labels": {ZONE: "unwelcome"}}});
    let me = writer.register(manifest(given)).unwrap();
    let network = json!({"type": "NetworkUnavailable", "status": "False", "reason": "unwelcome"});
    edit(&me, json!({"conditions": [network]})).await.unwrap_err();
    edit(&me, json!({"capacity": {"cpu": "2"}})).await.unwrap_err();

    world.proxy.heal();
    until(async || me.stored().await.is_ok()).await;
    let node = world.stored_node().await;
    assert_eq!(node["metadata"]["labels"][ZONE], "unwelcome");
    assert_eq!(condition_of(&node["status"], "NetworkUnavailable")["reason"], "unwelcome");
}

async fn a_resource_whose_name_is_a_patch_directive_is_stored_as_text(world: World) {
    let (_writer, me) = world.registered(json!({})).await;
    let before = world.node_status().await["capacity"].take();
    for name in ["$patch", "$retainKeys", "$setElementOrder/cpu", "a/~0~1"] {
        for amount in [json!("1"), Value::Null] {
            edit(&me, json!({"capacity": {name: amount}})).await.unwrap();
            let expected = merged(before.clone(), json!({name: amount}));
            let status = world.node_status().await;
            assert_eq!([&status["capacity"], &status["allocatable"]], [&expected; 2]);
        }
    }
    edit(&me, json!({"capacity": {"$patch": "delete"}})).await.unwrap_err();
    assert_eq!(world.node_status().await["capacity"], before);
}

async fn a_dropped_resource_that_a_webhook_keeps_allocatable_is_reported_and_removed(world: World) {
    let (_writer, me) = world.registered(json!({"status": {"capacity": {GPU: "1"}}})).await;
    world.alter_patches(1, json!({"status": {"allocatable": {GPU: "1"}}}));
    let ticket = edit(&me, json!({"capacity": {GPU: null}}));
    assert_eq!(ticket.await, Err(Error::Refused(Refusal::Altered)));
    until(async || world.node_status().await["allocatable"][GPU].is_null()).await;
}

async fn a_node_is_created_without_its_invalid_field(world: World) {
    let writer = world.writer();
    for amount in ["-1", "lots"] {
        let status = json!({"allocatable": {"memory": amount}, "conditions": [condition("NetworkUnavailable", true)]});
        let me = writer.register(manifest(json!({"status": status}))).unwrap();
        assert!(matches!(me.stored().await, Err(Error::Refused(_))));
        let status = world.node_status().await;
        assert!(
            is_ready(&status) && condition_of(&status, "NetworkUnavailable")["status"] == "True"
        );
        assert_eq!([&status["capacity"]["memory"], &status["allocatable"]["cpu"]], ["8Gi", "4"]);
        // The server keeps these only if the creation had a label, as it has the hostname's.
        assert!(world.stored_node().await["metadata"]["managedFields"].is_array(), "{amount}");
        world.nodes().delete(&world.node, &Default::default()).await.unwrap();
        until(async || me.node().is_none()).await;
    }
}

#[test]
fn whichever_fields_a_webhook_denies_the_rest_are_stored() {
    for_each_seed(quick_or_thorough(20, 500), async |random| {
        let world = World::stand_in();
        let (_writer, me) = world.registered(json!({})).await;
        let names: Vec<_> =
            (0..random.usize(1..20)).map(|it| format!("example.com/r{it}x")).collect();
        let share = random.f32();
        let denied: Vec<_> = names.iter().filter(|_| random.f32() < share).cloned().collect();
        let words = denied.clone();
        world.inject_fault(
            move |sent| words.iter().any(|word| sent.json().to_string().contains(word)),
            || Fault::status(400, "admission webhook \"w\" denied the request: no"),
        );
        let capacity: Value = names.iter().map(|name| (name, "1")).collect();
        let result =
            edit(&me, json!({"capacity": capacity, "conditions": [condition("Ready", false)]}))
                .await;
        assert_eq!(result.is_ok(), denied.is_empty());
        let status = world.node_status().await;
        assert!(!is_ready(&status));
        for name in &names {
            assert_eq!(status["allocatable"][name].is_null(), denied.contains(name), "{name}");
        }
        assert!(
            world.verbs_sent(Resource::Node).len() <= 8 + 3 * names.len().min(3 * denied.len())
        );

        world.proxy.heal();
        let has_all = async || me.stored().await.is_ok();
        assert!(time_until(has_all).await < seconds(75));
    });
}

async fn a_node_is_read_if_only_its_list_fails(world: World) {
    let lists = |sent: &Sent| about(Resource::Node)(sent) && sent.verb == Kind::List;
    world.inject_fault(lists, || Fault::code(503));
    // The first process has to create the Node without its list, too.
    drop(world.registered(json!({})).await);
    world.mark_unknown().await;
    let _node = world.registered(json!({})).await;
    assert_eq!(world.readiness().await, "True");
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_list_never_works_does_not_stay_unknown() {
    let mut bounds = Bounds::default();
    for (what, fault) in [("fails", (|| Fault::code(503)) as fn() -> _), ("hangs", || Fault::Stall)]
    {
        let world = World::stand_in();
        drop(world.registered(json!({})).await);
        world.inject_fault(|sent| about(Resource::Node)(sent) && sent.verb == Kind::List, fault);
        world.mark_unknown().await;
        let writer = world.writer();
        writer.register(manifest(json!({}))).unwrap();
        let until_ready = || time_until(async || world.readiness().await == "True");
        bounds.at_most(format!("its list {what}"), until_ready().await, seconds(11));
        world.mark_unknown().await;
        bounds.at_most(format!("its list still {what}"), until_ready().await, seconds(42));
    }
    bounds.check();
}
