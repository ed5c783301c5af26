//! Random publishes, outside writes, watch lag and endings on one pod, against the model.

use crate::model::Model;
use crate::support::*;
use podstatus::EventKind;
use serde_json::json;
use std::time::Duration;

#[test]
fn any_sequence_of_calls_ends_where_the_model_does() {
    for_each_seed(quick_or_thorough(100, 300), async |rng| {
        let (world, mut model) = (World::stand_in(), Model::random(rng));
        model.keeps_its_writer = true;
        let (writer, pod) = world.tracked(model.spec()).await;
        model.random_call(&pod, rng);
        for _ in 0..60 {
            match rng.u8(..20) {
                0 => world.patch_status("pod", json!({"conditions": [condition("Ready", rng.bool())]})).await,
                1 => world.patch_status("pod", json!({"reason": "Theirs", "conditions": [condition("PodResizePending", true)]})).await,
                2 => {
                    model.gate_open = rng.bool();
                    world.patch_status("pod", json!({"conditions": [condition(GATE, model.gate_open)]})).await;
                }
                3 => world.proxy.lag_events(Duration::from_millis(rng.u64(..5000))),
                4..8 => tokio::time::sleep(Duration::from_millis(rng.u64(..300))).await,
                8 => {
                    world.settle(&writer).await;
                    model.check(&world.status("pod").await).unwrap();
                }
                _ => drop(model.random_call(&pod, rng)),
            }
        }
        world.settle(&writer).await;
        let status = world.status("pod").await;
        model.check(&status).unwrap();
        assert!(condition_of(&status, "PodResizePending").is_null());
        let mut events = world.events();
        events.retain(|event| {
            !matches!(event, EventKind::PhaseHeld(_) | EventKind::Contested { .. })
        });
        assert_eq!((pod.confirmed(), events), (Ok(()), vec![]));
        assert_eq!(writer.stats().held, usize::from(pod.held_phase().is_some()));
    });
}
