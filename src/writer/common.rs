//! The methods that a [`Writer`](super::Writer) and a [`Node`](super::Node) both have.

/// Adds the common methods to a type. The type must have these three private methods:
///
/// - `served()` returns the `ServedNode` that the type stands for. For a writer, that is the
///   `ServedNode` of the writer's own client.
/// - `track_as(pod, tracking)` tracks a pod through the node that is to write the pod's status.
/// - `slots()` returns the `PodSlot` of each pod that the writer or the node has.
///
/// This is a macro and not a trait, so that a caller has nothing to import.
macro_rules! common_methods {
    ($type:ty) => {
        const _: () = {
            use k8s_openapi::api::core::v1::{Node as Manifest, Pod};
            use $crate::pod::registry::{TrackOptions, track_in_order};
            use $crate::{
                ConfigError, Error, Feed, Level, NodeHandle, PodEvents, PodHandle, Transport,
            };

            impl $type {
                /// Returns the pod's handle, and starts tracking it if it is new.
                ///
                /// `pod` gives the identity and the spec. Your calls build on the status in `pod`
                /// only until the writer has the server's own copy, so it is safe to track a stale
                /// pod. If the server has no `startTime` for the pod, the writer sets `startTime`
                /// to the present time.
                ///
                /// A pod of an [added](crate::Writer::add_node) node is written with that node's
                /// credentials, unless it was tracked before the node was added.
                ///
                /// # Errors
                ///
                /// If the pod has no name or UID, is on another node or is known to be gone, or the
                /// writer is shut down.
                pub fn track(&self, pod: &Pod) -> Result<PodHandle, Error> {
                    self.track_as(pod, TrackOptions::now(&self.served().pods))
                }

                /// Tracks several pods together, as an agent does after a restart. Among pods whose
                /// changes are equally urgent, the first writes are ordered by `spec.priority` and
                /// then by creation time. The results are in the order of `pods`.
                pub fn track_all<'a>(
                    &self,
                    pods: impl IntoIterator<Item = &'a Pod>,
                ) -> Vec<Result<PodHandle, Error>> {
                    track_in_order(pods, &self.served().pods, |pod, how| self.track_as(pod, how))
                }

                /// Tracks a static pod under its local UID. The status is written to the mirror
                /// pod, which is the pod of the same namespace and name on the API server. While
                /// there is no mirror, the status waits. If the mirror is replaced, the status is
                /// sent again to the new mirror. The writer neither creates nor deletes mirrors. An
                /// earlier static pod of that name is forgotten.
                ///
                /// `pod` need not name this node. If `pod` has no UID, the writer makes a UID from
                /// its content, so an edited manifest is a new pod. A finished static pod starts
                /// afresh when you next report one of its containers as running or waiting.
                ///
                /// # Errors
                ///
                /// As [`track`](Self::track).
                pub fn track_static(&self, pod: &Pod) -> Result<PodHandle, Error> {
                    self.track_as(
                        pod,
                        TrackOptions { is_static: true, ..TrackOptions::now(&self.served().pods) },
                    )
                }

                /// The handles of the tracked pods. A writer returns the pods of all its nodes.
                pub fn pods(&self) -> Vec<PodHandle> {
                    self.served().tracked_among(self.slots())
                }

                /// [Forgets](PodHandle::forget) each of the [`pods`](Self::pods) whose UID is not
                /// among `uids`. A static pod is also kept if the UID of its mirror pod is among
                /// them.
                pub fn keep_only<S: AsRef<str>>(&self, uids: impl IntoIterator<Item = S>) {
                    self.served().keep_only(&self.pods(), uids);
                }

                /// A new feed, for the events of one watch that the agent runs itself. See
                /// [`Config::for_feeds`](crate::Config::for_feeds) and
                /// [`NodeConfig::for_feed`](crate::NodeConfig::for_feed).
                pub fn feed(&self) -> Feed {
                    self.served().feed()
                }

                /// The events of the writer's own watch of the node's pods, so that the agent needs
                /// no watch of its own. Call this right after the writer starts or the node is
                /// added. Once the writer has listed the pods, each new reader costs another list
                /// request.
                ///
                /// # Errors
                ///
                /// If the writer does not watch the node's pods itself.
                pub fn pod_events(&self) -> Result<PodEvents, ConfigError> {
                    self.served().pod_events()
                }

                /// Creates the Node object from `manifest`, or adopts the Node if it exists
                /// already. The writer then keeps the Node's status up to date and renews its
                /// Lease, until the shutdown. This call returns before any request is made. To wait
                /// for the Node, use [`NodeHandle::stored`].
                ///
                /// The node is Ready unless the manifest's status says otherwise. The labels for
                /// hostname, OS and architecture default to the node's name and to `nodeInfo`.
                ///
                /// As with the kubelet, a Node that exists already gets only these parts of the
                /// manifest: the status, the labels that describe the machine, and the annotations
                /// for attaching volumes and for the node's IP. The other labels, the taints and
                /// the rest of the spec are not written. If an earlier process offered a resource
                /// and this process does not, the resource is removed. [`NodeHandle::update`] says
                /// which parts of the status are the agent's.
                ///
                /// # Errors
                ///
                /// If this is a writer that was not configured for one node, the manifest names a
                /// different node, the node is registered already, or the writer is shut down.
                pub fn register(&self, manifest: Manifest) -> Result<NodeHandle, ConfigError> {
                    self.served().register(manifest, None)
                }

                /// As [`register`](Self::register), but the node looks alive only while
                /// `is_healthy` returns true. The writer calls `is_healthy` before each renewal of
                /// the Lease, and once a second while it returns false. A panic, or no answer
                /// within 10 s, counts as false. `is_healthy` must not block.
                ///
                /// While the check fails, the writer does not renew the Lease or report the Node as
                /// Ready. Nor does it undo the changes that the node controller makes to the Node
                /// and its pods. A pod that is written for another reason, such as a call on its
                /// handle, still gets its whole status.
                ///
                /// # Errors
                ///
                /// As `register`.
                pub fn register_with_check<F: Future<Output = bool> + Send + 'static>(
                    &self,
                    manifest: Manifest,
                    is_healthy: impl Fn() -> F + Send + Sync + 'static,
                ) -> Result<NodeHandle, ConfigError> {
                    self.served().register(manifest, Some(Box::new(move || Box::pin(is_healthy()))))
                }

                /// Waits until the budget for pod statuses allows one more request. Call this
                /// before a request that the agent makes itself, so that the request counts against
                /// that budget.
                ///
                /// The call goes ahead of the pods that wait at the same `level`. Failures and
                /// pauses of those pods' writes do not hold it up.
                ///
                /// # Errors
                ///
                /// If the writer or the node is shut down.
                pub async fn permit(&self, level: Level) -> Result<(), Error> {
                    self.served().group.permit(level).await.map_err(Error::from_engine)
                }

                /// Sends all requests through `transport` from now on, and opens the writer's own
                /// watches again on it. Requests that are under way finish on the old transport.
                /// The new transport must lead to the same cluster.
                pub fn set_transport(&self, transport: Transport) {
                    self.served().set_transport(transport);
                }
            }
        };
    };
}

pub(super) use common_methods;
