//! Arbitrary statuses, through the rules and the encoder.
#![cfg_attr(fuzzing, no_main)]

podstatus_fuzz::target!(podstatus_fuzz::statuses::check);
