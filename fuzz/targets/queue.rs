//! Operations on slots and a ready-queue, against a reference model.
#![cfg_attr(fuzzing, no_main)]

podstatus_fuzz::target!(podstatus_fuzz::queue::check);
