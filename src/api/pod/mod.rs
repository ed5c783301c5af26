//! What is particular to pods: the parts of one that are read, and the bodies of status writes.

mod body;
mod merge;
mod stored_status;
mod view;

pub(crate) use body::{Guard, apply_body, json_patch_body};
pub(crate) use merge::{is_beyond_merge, merge_body};
pub(crate) use stored_status::{StoredStatus, drop_unreadable_times};
pub(crate) use view::View;

use super::{Api, Fault, Target, Verb};
use crate::lock;

/// The term of a field selector that picks the pods of one node.
pub(crate) fn on_node(node: &str) -> (&str, &str) {
    ("spec.nodeName", node)
}

impl Api<View> {
    /// Sends an apply or a patch to the pod's status.
    pub(crate) async fn write(&self, verb: Verb, pod: &View, body: Vec<u8>) -> Result<View, Fault> {
        self.request(verb, Target::of(pod).status(), body).await
    }

    /// Whichever pod has this name now.
    pub(crate) async fn get(&self, namespace: &str, name: &str) -> Result<View, Fault> {
        self.request(Verb::Get, Target::named(namespace, name), Vec::new()).await
    }

    /// As `get`, by a list, which a node may make whether or not the pod exists.
    pub(crate) async fn find(
        &self,
        namespace: &str,
        name: &str,
        node: Option<&str>,
    ) -> Result<View, Fault> {
        let on_node = node.map(on_node);
        let found = self.list_one(namespace, name, on_node.as_slice(), None).await?;
        let pod = found.ok_or(Fault::Gone)?;
        lock(&self.newest_answer).saw(&pod);
        Ok(pod)
    }
}
