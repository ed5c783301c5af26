//! Arbitrary Node manifests, Node statuses and Event text, through a writer on the stand-in.
#![cfg_attr(fuzzing, no_main)]

podstatus_fuzz::target!(podstatus_fuzz::nodes::check);
