//! Nodes with faults, denials and restarts, on a paused clock, held to the promises in
//! `docs/guarantees.md`. A seed fixes the whole run. `tests/model` checks the status rules themselves.

mod crowded;
mod faults;
mod life;
mod lives;
mod observer;

use crate::support::*;

#[test]
fn crowded_nodes_keep_the_bounds() {
    for_each_seed(quick_or_thorough(4, 20), crowded::simulate);
}

#[test]
fn no_life_loses_a_status_or_gains_an_exit() {
    for_each_seed(quick_or_thorough(60, 500), lives::simulate);
}
