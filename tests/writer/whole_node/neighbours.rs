//! An agent beside the other writers of a Node, with conflicts, late writes, invalid fields and
//! restarts. Once they all stop, the Node must have exactly what the table in `docs/whole-node.md`
//! says.
//!
//! The test keeps its own record of what each writer last said, and does not ask the writer's rules.

use super::*;
use fastrand::Rng;
use tokio::time::sleep;

/// The longest that a write is held up on its way.
const LATEST_WRITE: Duration = seconds(30);

fn any_fault(random: &mut Rng, sent: &Sent) -> Fault {
    let delay = LATEST_WRITE.mul_f64(random.f64());
    match random.u8(..10) {
        _ if !about(Resource::Node)(sent) => Fault::None,
        0..=2 if sent.verb == Kind::Patch => Fault::status(409, "the object has been modified"),
        3 | 4 => Fault::DeliverLate(Box::pin(sleep(delay)), Box::new(drop)),
        5 => Fault::LoseAnswer,
        _ => Fault::RoundTrip(millis(random.u64(..400))),
    }
}

fn maybe<T: Into<Value>>(random: &mut Rng, values: [T; 2]) -> Value {
    random.choice(values).filter(|_| random.u8(..3) > 0).map_or(Value::Null, Into::into)
}

/// A change of the agent's status, as a merge patch.
fn any_report(random: &mut Rng) -> Value {
    match random.u8(..8) {
        // The server refuses both amounts. It names the field only for the first.
        7 => json!({"allocatable": {"pods": maybe(random, ["-1", "lots"])}}),
        0 => json!({"capacity": {"cpu": random.u8(1..9).to_string()}}),
        1 => json!({"allocatable": {"cpu": maybe(random, ["250m", "500m"])}}),
        2 | 3 => {
            json!({"capacity": {format!("agent.example/d{}", random.u8(..2)): maybe(random, ["1", "2"])}})
        }
        4 => json!({"capacity": {"hugepages-2Mi": maybe(random, ["1Gi", "1Gi"])}}),
        5 => {
            json!({"addresses": maybe(random, [addresses(&["10.0.0.1"]), addresses(&["fd00::2", "10.0.0.2"])])})
        }
        _ => {
            let mut conditions =
                vec![condition("Ready", random.bool()), condition("DiskPressure", random.bool())];
            if random.bool() {
                conditions.push(condition("StorageDegraded", random.bool()));
            }
            json!({"conditions": conditions})
        }
    }
}

/// What the other writers last said.
#[derive(Default)]
struct Others {
    /// A device plugin's, by name. Null if it was withdrawn.
    devices: serde_json::Map<String, Value>,
    /// A problem detector's and a route controller's, by type.
    conditions: serde_json::Map<String, Value>,
    /// A cloud controller's.
    zone: Option<String>,
    addresses: Option<Value>,
    /// The attach-detach controller's.
    volumes: Value,
}

impl Others {
    async fn act(&mut self, world: &World, random: &mut Rng, has_cloud: bool) {
        match random.u8(..6) {
            0 | 1 => {
                let (name, amount) =
                    (format!("plugin.example/d{}", random.u8(..2)), maybe(random, ["3", "4"]));
                world.edit_node_status(json!({"capacity": {&name: amount}})).await;
                self.devices.insert(name, amount);
            }
            2 => {
                let type_ = random.choice(["KernelDeadlock", "NetworkUnavailable"]).unwrap();
                let said = condition(type_, random.bool());
                world.edit_node_status(json!({"conditions": [said]})).await;
                self.conditions.insert(type_.into(), said["status"].clone());
            }
            3 => world.mark_unknown().await,
            4 if has_cloud => {
                let number = random.u8(1..9);
                let (zone, list) =
                    (format!("zone-{number}"), addresses(&[&format!("10.9.0.{number}")]));
                world
                    .edit_node(
                        json!({"metadata": {"labels": {ZONE: zone}}, "spec": {"taints": null}}),
                    )
                    .await;
                world.replace_addresses(&list).await;
                (self.zone, self.addresses) = (Some(zone), Some(list));
            }
            _ => {
                self.volumes = json!([{"name": random.u8(..).to_string(), "devicePath": "/dev/a"}]);
                world.edit_node_status(json!({"volumesAttached": self.volumes})).await;
            }
        }
    }

    /// This holds at every moment, and not only at the end.
    fn assert_nothing_was_undone(&self, node: &Value) {
        let status = &node["status"];
        for (name, amount) in &self.devices {
            assert_eq!(&status["capacity"][name], amount, "{name}");
        }
        for (type_, value) in &self.conditions {
            assert_eq!(&condition_of(status, type_)["status"], value, "{type_}");
        }
        assert_eq!(status["volumesAttached"], self.volumes);
        assert_eq!(node["metadata"]["labels"][ZONE], self.zone.as_deref().unwrap_or("guessed"));
        if let Some(addresses) = &self.addresses {
            assert_eq!(&status["addresses"], addresses);
        }
    }
}

/// `said` is the status that the agent's present process has given.
fn assert_follows_the_table(node: &Value, said: &Value, others: &Others, has_cloud: bool) {
    let status = &node["status"];
    let capacity = merged(said["capacity"].clone(), others.devices.clone().into());
    assert_eq!(status["capacity"], capacity);
    let memory = if capacity["hugepages-2Mi"].is_null() { "8Gi" } else { "7Gi" };
    let cpu = said["allocatable"].get("cpu").unwrap_or(&capacity["cpu"]).clone();
    assert_eq!(status["allocatable"], merged(capacity, json!({"memory": memory, "cpu": cpu})));
    if !has_cloud {
        assert_eq!(status["addresses"], said["addresses"]);
    }

    let mut expected = json!({"Ready": "True", "DiskPressure": "False", "MemoryPressure": "False", "PIDPressure": "False"});
    let by_type = |status: &Value| -> Value {
        let conditions = status["conditions"].as_array().into_iter().flatten();
        conditions.map(|it| (it["type"].as_str().unwrap(), it["status"].clone())).collect()
    };
    expected = merged(merged(expected, by_type(said)), others.conditions.clone().into());
    assert_eq!(by_type(status), expected);
    let types = types_of_conditions(status);
    assert_eq!(
        (types.len(), types.last().unwrap().as_str()),
        (expected.as_object().unwrap().len(), "Ready")
    );
}

#[test]
fn a_node_ends_as_the_table_says_whatever_its_writers_do() {
    for_each_seed(quick_or_thorough(40, 2000), async |random| {
        let (world, has_cloud) = (World::stand_in(), random.bool());
        let base = merged(
            if has_cloud { in_a_cloud() } else { json!({}) },
            json!({"metadata": {"labels": {ZONE: "guessed"}}}),
        );
        let start = |random: &mut Rng| {
            let plain = json!({"capacity": {"cpu": "4", "memory": "8Gi", "pods": "110"}});
            let said = merged(merged(plain, any_report(random)), any_report(random));
            let writer = world.writer();
            let me = writer.register(typed(merged(base.clone(), json!({"status": said})))).unwrap();
            (writer, me, said)
        };
        if random.bool() {
            world.create_node(base.clone()).await;
        }
        let mut faults = random.fork();
        world.proxy.set(move |sent| any_fault(&mut faults, sent));
        world.proxy.lag_events(millis(random.u64(..3000)));
        let (mut writer, mut me, mut said) = start(random);
        let (mut others, mut started) = (Others::default(), Instant::now());
        for _ in 0..40 {
            let node = world.stored_node().await;
            if node.is_object() {
                others.assert_nothing_was_undone(&node);
            }
            match random.u8(..10) {
                0 => {
                    drop(writer);
                    (writer, me, said) = start(random);
                    started = Instant::now();
                }
                1..=4 if node.is_object() => others.act(&world, random, has_cloud).await,
                _ => {
                    let report = any_report(random);
                    said = merged(said, report.clone());
                    let ticket = edit(&me, report);
                    // Until then, a write of the last process may land without this one knowing.
                    let is_alone = started.elapsed() > LATEST_WRITE + seconds(5);
                    if is_alone && random.bool() {
                        let is_valid = said["allocatable"]["pods"].is_null();
                        assert_eq!(ticket.await.is_ok(), is_valid);
                        let capacity =
                            merged(said["capacity"].clone(), others.devices.clone().into());
                        assert_eq!(world.node_status().await["capacity"], capacity);
                    }
                }
            }
            let longest = random.choice([50, 1000, 10_000]).unwrap();
            sleep(millis(random.u64(..longest))).await;
        }

        world.proxy.heal();
        let valid = json!({"allocatable": {"pods": null}});
        said = merged(said, valid.clone());
        edit(&me, valid).await.unwrap();
        sleep(LATEST_WRITE + seconds(60)).await;
        let node = world.stored_node().await;
        others.assert_nothing_was_undone(&node);
        assert_follows_the_table(&node, &said, &others, has_cloud);

        // At rest there is only the report, which comes five minutes after the last stored write. The
        // heartbeat of that write may be some seconds ahead, if it had to fence off late writes.
        let heartbeat = &condition_of(&node["status"], "Ready")["lastHeartbeatTime"];
        let now = Timestamp::try_from(world.clock_ahead(Duration::ZERO)()).unwrap();
        let age = now.duration_since(typed(heartbeat.clone())).unsigned_abs();
        world.proxy.clear_log();
        sleep(seconds(285).saturating_sub(age)).await;
        assert_eq!(world.verbs_sent(Resource::Node), []);
    });
}
