//! Arbitrary answers from the server, to single requests and to a running writer.
#![cfg_attr(fuzzing, no_main)]

podstatus_fuzz::target!(podstatus_fuzz::answers::check);
