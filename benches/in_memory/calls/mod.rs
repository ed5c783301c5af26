//! What each public call costs its caller, at a small and a large size.
//!
//! The writer's tasks run only between batches of calls, off the clock. A cost that grows where it
//! need not shows as a ratio above 1 in the tables.

mod nodes;
mod pods;
mod suite;

use crate::figures::{Figures, heading, row};
use std::collections::BTreeSet;
use suite::Sizes;

const TABLES: [Sizes; 4] = [pods::CONTAINERS, pods::PODS, nodes::NODES, nodes::IMAGES];

pub(crate) fn measure(figures: &mut Figures) {
    pods::measure_by_containers(figures);
    pods::measure_by_pods(figures);
    nodes::measure_by_nodes(figures);
    nodes::measure_by_images(figures);
}

pub(crate) fn report(figures: &Figures) {
    for sizes in TABLES {
        let columns = [sizes.small, sizes.large].map(|size| format!("{size} {}", sizes.unit));
        heading("µs a call", &[&columns[0], &columns[1], "Ratio"]);
        let names = figures.names_under(&sizes.prefix());
        let calls: BTreeSet<_> =
            names.iter().filter_map(|name| Some(name.rsplit_once('/')?.0)).collect();
        for call in calls {
            let [small, large] = [sizes.small, sizes.large]
                .map(|size| figures.get(&sizes.name(call, size)) / 1000.0);
            row(
                call,
                [format!("{small:.2}"), format!("{large:.2}"), format!("{:.1}", large / small)],
            );
        }
    }
}
