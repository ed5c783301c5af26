//! The methods that a [`Writer`](super::Writer) and a [`Node`](super::Node) both have.

/// For a type with these three private methods:
///
/// - `served()`: the node that it serves. For a writer, that is the one of its own client;
/// - `track_as(pod, tracking)`: tracks a pod through the node that is to write it;
/// - `slots()`: the slots of all its pods.
///
/// A macro and not a trait, so that a caller has nothing to import.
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
                /// `pod` gives the identity and the spec. Its status is only where your calls start
                /// from until the writer has the server's own copy, so a stale pod is safe to track.
                /// If the server has no `startTime` for the pod, the writer sets it to the present time.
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

                /// Tracks pods together, as after a restart. Within a level, their first writes go by
                /// priority and then by creation time. The results are in the order given.
                pub fn track_all<'a>(
                    &self,
                    pods: impl IntoIterator<Item = &'a Pod>,
                ) -> Vec<Result<PodHandle, Error>> {
                    track_in_order(pods, &self.served().pods, |pod, how| self.track_as(pod, how))
                }

                /// Tracks a static pod under its local UID. Its status goes to the mirror pod of the
                /// same namespace and name: it waits while there is none, and is sent again to a new
                /// one. The writer neither creates nor deletes mirrors. An earlier static pod of that
                /// name is forgotten.
                ///
                /// A manifest need not name this node. One with no UID gets one made from its content,
                /// so an edited one is a new pod. A finished static pod begins a new life when a
                /// container of it is next said to run or wait.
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

                /// The handles of its tracked pods. A writer's are those of all its nodes.
                pub fn pods(&self) -> Vec<PodHandle> {
                    self.served().tracked_among(self.slots())
                }

                /// [Forgets](PodHandle::forget) each of its [`pods`](Self::pods) but those with these
                /// UIDs, and the static pods of mirrors with these UIDs.
                pub fn keep_only<S: AsRef<str>>(&self, uids: impl IntoIterator<Item = S>) {
                    self.served().keep_only(&self.pods(), uids);
                }

                /// A new feed, for the events of one watch that the agent runs itself. See
                /// [`Config::for_feeds`](crate::Config::for_feeds) and
                /// [`NodeConfig::for_feed`](crate::NodeConfig::for_feed).
                pub fn feed(&self) -> Feed {
                    self.served().feed()
                }

                /// The events of its own watch of its node's pods, so that the agent needs none. Call it
                /// right after the start: once a list is in, a new reader costs another.
                ///
                /// # Errors
                ///
                /// If it has no watch of its own.
                pub fn pod_events(&self) -> Result<PodEvents, ConfigError> {
                    self.served().pod_events()
                }

                /// Creates its node's Node from `manifest`, or adopts the one that is there, and keeps
                /// its status and its Lease until the shutdown. It makes no request before returning:
                /// see [`NodeHandle::stored`].
                ///
                /// The node is Ready unless the manifest's status says otherwise. The labels for hostname, OS and
                /// architecture default to the node's name and to `nodeInfo`.
                ///
                /// As with the kubelet, a Node that exists already gets the status, the labels that describe the
                /// machine, and the annotations for attaching volumes and for the node's IP. It gets no other
                /// label, and no taint or spec. Resources that an earlier process offered and this one does not
                /// are removed. [`NodeHandle::update`] says which parts of the status are the agent's.
                ///
                /// # Errors
                ///
                /// If it has no one node, the manifest names another, the node is registered already,
                /// or the writer is shut down.
                pub fn register(&self, manifest: Manifest) -> Result<NodeHandle, ConfigError> {
                    self.served().register(manifest, None)
                }

                /// As [`register`](Self::register), but the node looks alive only while `is_healthy`
                /// says so. It is asked before each renewal of the Lease, and each second after a
                /// failure. A panic, or no answer within 10 s, counts as false. It must not block.
                ///
                /// Meanwhile the Lease is not renewed, the Node is not said to be Ready, and what the
                /// node controller does to it and its pods is not repaired. A pod that is written for
                /// another reason, such as a call on its handle, still gets its whole status.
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

                /// Waits for one request's worth of the statuses' budget, for a request that the agent
                /// makes itself.
                ///
                /// It goes ahead of the pods that wait at its level, and no trouble of theirs holds it up.
                ///
                /// # Errors
                ///
                /// If it is shut down.
                pub async fn permit(&self, level: Level) -> Result<(), Error> {
                    self.served().group.permit(level).await.map_err(Error::from_engine)
                }

                /// Sends through `transport` from now on, and opens its own watches again on it.
                /// Requests that are under way end on the old one. It must lead to the same cluster.
                pub fn set_transport(&self, transport: Transport) {
                    self.served().set_transport(transport);
                }
            }
        };
    };
}

pub(super) use common_methods;
