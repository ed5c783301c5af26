//! The pod API: what is sent, and what each answer means.

mod answer;
mod body;
mod client;
mod skew;
mod view;
mod watch;

pub use answer::Obstacle;
pub(crate) use answer::{Fault, Verb};
pub(crate) use body::{Guard, apply_body, patch_body};
pub(crate) use client::{Api, is_name};
pub(crate) use skew::{Skew, UnknownFields};
pub(crate) use view::{View, is_mirror};
pub(crate) use watch::WatchEvent;
