//! Random calls, faults and edits by others, after which the server must hold what was last said.

use super::*;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use podstatus::EventType;
use std::collections::BTreeMap;
use tokio::time::sleep;

fn any_fault(random: &mut fastrand::Rng) -> Fault {
    let delay = millis(random.u64(..20_000));
    match random.u8(..16) {
        0 => Fault::LoseRequest,
        1 => Fault::LoseAnswer,
        2 => Fault::Stall,
        3 => Fault::code(429).retry_after(random.u32(..5)),
        4 => Fault::status(500, "etcdserver: leader changed"),
        5 => Fault::DeliverLate(Box::pin(sleep(delay)), Box::new(drop)),
        6 => Fault::RoundTrip(delay),
        7 => Fault::answer(
            200,
            ["", "null", "[]", "{}", r#"{"metadata":{"name":1}}"#][random.usize(..5)],
        ),
        _ => Fault::RoundTrip(millis(50)),
    }
}

#[test]
fn the_server_ends_at_what_the_agent_last_said() {
    for_each_seed(quick_or_thorough(12, 500), async |random| {
        let (world, mut faults) = (World::stand_in(), random.fork());
        world.proxy.set(move |_| any_fault(&mut faults));
        let origin = Instant::now();
        let writer =
            world.start(world.config().clock(move || std::time::UNIX_EPOCH + origin.elapsed()));
        let me = writer.register(manifest(json!({}))).unwrap();
        let (mut ready, mut devices, mut theirs) = (true, BTreeMap::new(), Value::Null);
        let (mut tickets, mut events) = (Vec::new(), 0);
        for step in 0..40 {
            let exists = world.stored_node().await.is_object();
            match random.u8(..8) {
                0 => {
                    ready = random.bool();
                    tickets.push(me.set_ready(ready, "Told", "").unwrap());
                }
                1 | 2 => {
                    let (device, count) =
                        (format!("example.com/{}", random.u8(..3)), random.u8(..3));
                    devices.insert(device.clone(), (count > 0).then(|| count.to_string()));
                    let set = me.update(|status| {
                        let all = status.capacity.get_or_insert_default();
                        all.remove(&device);
                        all.extend(
                            devices[&device].clone().map(|count| (device.clone(), Quantity(count))),
                        );
                    });
                    tickets.push(set.unwrap());
                }
                3 if exists => world.mark_unknown().await,
                4 if exists => {
                    theirs = json!(step.to_string());
                    world
                        .edit_node_status(
                            json!({"capacity": {"cpu": "1", "example.com/theirs": theirs}}),
                        )
                        .await;
                }
                5 => _ = world.leases().delete(&world.node, &Default::default()).await,
                6 => world.proxy.cut_watches(),
                _ => {
                    events += 1;
                    me.event(EventType::Normal, "Again", "");
                }
            }
            let longest = [100, 10_000][random.usize(..2)];
            sleep(millis(random.u64(..longest))).await;
        }
        world.proxy.heal();
        wait_for(tickets).await;
        sleep(seconds(120)).await;
        me.event(EventType::Normal, "Again", "");
        writer.flush(PATIENCE).await;

        let node = world.stored_node().await;
        let capacity = &node["status"]["capacity"];
        assert_eq!(world.readiness().await, if ready { "True" } else { "False" });
        assert_eq!((&capacity["cpu"], &capacity["example.com/theirs"]), (&json!("4"), &theirs));
        for (device, count) in devices {
            assert_eq!(capacity[&device], json!(count), "{device}");
        }
        assert_eq!(
            world.stored_lease().await["metadata"]["ownerReferences"][0]["uid"],
            node["metadata"]["uid"]
        );
        assert!(world.longest_lease_gap(seconds(25)).await < seconds(12));
        let [event] =
            world.events_about("Node", &world.node, &world.node).await.try_into().unwrap();
        assert_eq!(event["count"], events + 1);
    });
}
