//! Carries out commands, and remembers how the last command for each pod went.

use crate::{input::Command, say};
use futures_util::FutureExt;
use podstatus::k8s_openapi::api::core::v1::{Pod, PodStatus};
use podstatus::{Error, PodHandle, Ticket, Writer};
use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) struct Ledger<'a> {
    writer: &'a Writer,
    /// The outcome of each pod's last command, by the pod's name and UID. A `Ticket` is a future
    /// that says whether the server has stored the status.
    last: BTreeMap<(String, String), Result<Ticket, Error>>,
}

impl<'a> Ledger<'a> {
    pub(crate) fn new(writer: &'a Writer) -> Self {
        Self { writer, last: BTreeMap::new() }
    }

    pub(crate) fn carry_out(&mut self, command: Command) {
        match command {
            Command::Publish(pods) => {
                let handles = match &pods[..] {
                    [alone] => vec![self.writer.track(alone)],
                    together => self.writer.track_all(together),
                };
                for (mut pod, handle) in pods.into_iter().zip(handles) {
                    match (handle, pod.status.take()) {
                        (Ok(handle), Some(status)) => self.record(&pod, handle.publish(status)),
                        (Ok(_), None) => {}
                        (Err(error), _) => self.record(&pod, Err(error)),
                    }
                }
            }
            Command::Report(mut pod) => {
                let seen = pod.status.take().unwrap_or_default();
                self.record(&pod, self.writer.track(&pod).and_then(|handle| handle.report(seen)))
            }
            Command::Fail(mut pod) => {
                let why = pod.status.take().unwrap_or_default();
                self.record(&pod, self.writer.track(&pod).and_then(|handle| fail(&handle, &why)))
            }
            Command::Finish(pod) => {
                self.record(&pod, self.writer.track(&pod).map(|handle| handle.finish()))
            }
            Command::Force(pod) => {
                let ticket = self.writer.track(&pod).map(|handle| handle.force());
                // `force` writes the last accepted status again. If a later status was refused,
                // that failure must stay on record.
                if !matches!(self.last.get(&key(&pod)), Some(Err(_))) {
                    self.record(&pod, ticket);
                }
            }
            Command::Forget(pod) => match self.writer.track(&pod).as_ref().map(PodHandle::forget) {
                Ok(()) | Err(Error::Gone) => {}
                Err(error) => self.record(&pod, Err(error.clone())),
            },
        }
    }

    fn record(&mut self, pod: &Pod, outcome: Result<Ticket, Error>) {
        let key = key(pod);
        if let Err(error) = &outcome {
            say(format_args!("{}: {error}", key.0));
        }
        self.last.insert(key, outcome);
    }

    /// Waits for the pending writes. Returns a line for each pod whose status the server has not
    /// confirmed, with the cause.
    pub(crate) async fn close(self, timeout: Duration) -> Vec<String> {
        let unconfirmed = self.writer.flush(timeout).await.into_iter();
        let mut failures: BTreeMap<_, _> =
            unconfirmed.map(|left| ((left.pod.to_string(), left.pod.uid), left.error)).collect();
        // The flush knows nothing of pods that were gone before it began, or of statuses that the
        // writer refused without sending them.
        for (key, outcome) in self.last {
            match outcome.and_then(|ticket| ticket.now_or_never().unwrap_or(Ok(()))) {
                Ok(()) | Err(Error::Forgotten) => {}
                Err(error) => _ = failures.insert(key, error),
            }
        }
        let held = self
            .writer
            .pods()
            .into_iter()
            .filter_map(|pod| pod.held_phase().map(|held| format!("{}: {held}", pod.id())));
        failures
            .into_iter()
            .map(|((name, _), error)| format!("{name}: {error}"))
            .chain(held)
            .collect()
    }
}

fn fail(pod: &PodHandle, why: &PodStatus) -> Result<Ticket, Error> {
    let [reason, message] =
        [&why.reason, &why.message].map(|text| text.as_deref().unwrap_or_default());
    let mut conditions = why.conditions.iter().flatten();
    if conditions.any(|found| found.type_ == "DisruptionTarget" && found.status == "True") {
        pod.evict(reason, message)
    } else {
        pod.fail(reason, message)
    }
}

fn key(pod: &Pod) -> (String, String) {
    let metadata = &pod.metadata;
    let name = metadata.name.as_deref().unwrap_or("(no name)");
    let name = metadata
        .namespace
        .as_ref()
        .map_or(name.to_owned(), |namespace| format!("{namespace}/{name}"));
    (name, metadata.uid.clone().unwrap_or_default())
}
