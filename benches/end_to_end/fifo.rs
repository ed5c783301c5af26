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
    pub(crate) fn start(api: Api<Pod>, limiter: Limiter) -> Arc<Self> {
        let queue = Queue { line: VecDeque::new(), keys: Vec::new() };
        let (queue, waiting) = (Mutex::new(queue), Semaphore::new(0));
        let fifo = Arc::new(Self { api, limiter, queue, waiting });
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
            let pod = update.position;
            match self.write(&update).await {
                Ok(()) => self.done(pod, None),
                Err(kube::Error::Api(status)) if status.code == 404 => self.done(pod, None),
                Err(error) => {
                    eprintln!("{}: {error}", update.pod.name_any());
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
        let pod = Pod { status: Some(update.status.clone()), ..Pod::clone(&update.pod) };
        self.api.replace_status(&pod.name_any(), &PostParams::default(), &pod).await?;
        if update.is_deleted {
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
        let (mut queue, pod) = (self.queue.lock().unwrap(), update.position);
        let keys = queue.keys.len().max(pod + 1);
        queue.keys.resize(keys, Key::default());
        queue.keys[pod].unwritten = Some(update);
        self.line_up(&mut queue, pod);
    }
}
