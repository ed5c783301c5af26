//! virtual-kubelet's design: client-go's work queue, ten workers, and one PUT a write.

use crate::{StatusWriter, Update, client, limiter::Limiter};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Api, PostParams};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use tokio::sync::Semaphore;

const WORKERS: usize = 10;

pub(crate) struct Fifo {
    api: Api<Pod>,
    limiter: Limiter,
    pods: Vec<Pod>,
    queue: Mutex<Queue>,
    /// One permit for each pod in the line.
    waiting: Semaphore,
}

struct Queue {
    line: VecDeque<usize>,
    keys: Vec<Key>,
}

#[derive(Clone, Default)]
struct Key {
    unwritten: Option<Update>,
    /// In the line or with a worker, so that it is never in the line twice nor with two workers.
    is_taken_care_of: bool,
}

impl Fifo {
    pub(crate) fn start(api: Api<Pod>, limiter: Limiter, pods: &[Pod]) -> Arc<Self> {
        let mut pods = pods.to_vec();
        for pod in &mut pods {
            // With no version, the PUT cannot conflict and needs no GET before it.
            (pod.metadata.resource_version, pod.metadata.managed_fields) = (None, None);
        }
        let queue = Queue { line: VecDeque::new(), keys: vec![Key::default(); pods.len()] };
        let (queue, waiting) = (Mutex::new(queue), Semaphore::new(0));
        let fifo = Arc::new(Self { api, limiter, pods, queue, waiting });
        for _ in 0..WORKERS {
            tokio::spawn(fifo.clone().work());
        }
        fifo
    }

    async fn work(self: Arc<Self>) {
        while let Ok(permit) = self.waiting.acquire().await {
            permit.forget();
            // The token comes first, so that the newest status is the one sent.
            self.limiter.acquire().await;
            let update = self.next();
            let pod = update.pod;
            match self.write(&update).await {
                Ok(()) => self.done(pod, None),
                Err(kube::Error::Api(status)) if status.code == 404 => self.done(pod, None),
                Err(error) => {
                    eprintln!("{}: {error}", self.pods[pod].name_any());
                    self.done(pod, Some(update));
                }
            }
        }
    }

    fn next(&self) -> Update {
        let mut queue = self.queue.lock().unwrap();
        let pod = queue.line.pop_front().expect("a permit stands for a pod in the line");
        queue.keys[pod].unwritten.take().expect("a pod in the line has an update")
    }

    async fn write(&self, update: &Update) -> kube::Result<()> {
        let pod = Pod { status: Some(update.status.clone()), ..self.pods[update.pod].clone() };
        self.api.replace_status(&pod.name_any(), &PostParams::default(), &pod).await?;
        if update.is_last {
            self.limiter.acquire().await;
            client::release(&self.api, &pod).await?;
        }
        Ok(())
    }

    fn done(&self, pod: usize, failed: Option<Update>) {
        let mut queue = self.queue.lock().unwrap();
        let key = &mut queue.keys[pod];
        key.unwritten = key.unwritten.take().or(failed);
        key.is_taken_care_of = false;
        self.line_up(&mut queue, pod);
    }

    fn line_up(&self, queue: &mut Queue, pod: usize) {
        let key = &mut queue.keys[pod];
        if key.unwritten.is_some() && !key.is_taken_care_of {
            key.is_taken_care_of = true;
            queue.line.push_back(pod);
            self.waiting.add_permits(1);
        }
    }
}

impl StatusWriter for Fifo {
    fn publish(self: Arc<Self>, update: Update) {
        let (mut queue, pod) = (self.queue.lock().unwrap(), update.pod);
        queue.keys[pod].unwritten = Some(update);
        self.line_up(&mut queue, pod);
    }
}
