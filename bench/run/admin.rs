//! The run's dealings with the cluster: topics, offsets and producer ids.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::executor::block_on;
use futures::future::{Either, select};
use klamm_client::{Client, ClientError, Cluster, LogEdge, NewTopic, Options};
use klamm_runtime::{Shard, time};
use klamm_wire::{ErrorCode, Offset};

use super::Setup;
use crate::BenchError;
use crate::generator::{CLIENT_ID, Target};
use crate::workload::Workload;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_PAUSE: Duration = Duration::from_millis(20);
/// How long a high watermark may trail records that were acknowledged by the leader alone.
const WATERMARK_PATIENCE: Duration = Duration::from_secs(2);

pub struct Admin {
    /// Idle while a load runs, so it also watches for pauses.
    pub shard: Shard,
    pub cluster: Cluster,
    /// The user's addresses, then every broker's.
    pub bootstrap: Vec<String>,
    interrupt: Arc<AtomicBool>,
    created: Vec<String>,
}

impl Admin {
    pub fn connect(setup: &Setup) -> Result<Self, BenchError> {
        let mut admin = Self {
            shard: Shard::start("bench-admin".into(), setup.cpus[0])?,
            cluster: Cluster::default(),
            bootstrap: setup.bootstrap.clone(),
            interrupt: setup.interrupt.clone(),
            created: Vec::new(),
        };
        admin.cluster =
            admin.ask(CONNECT_TIMEOUT, true, async |client| Ok(client.cluster().clone()))?;
        let others =
            admin.cluster.brokers.values().filter(|broker| !setup.bootstrap.contains(broker));
        admin.bootstrap.extend(others.cloned());
        Ok(admin)
    }

    /// Creates those of the workload's topics that do not exist, and waits until all are served.
    pub fn targets(&mut self, workload: &Workload) -> Result<Vec<Target>, BenchError> {
        let stem = workload
            .topic
            .clone()
            .unwrap_or_else(|| format!("klamm-bench-{:012x}", rand::random::<u64>() >> 16));
        let names: Vec<_> = match workload.topics {
            1 => vec![stem],
            count => (0..count).map(|index| format!("{stem}-{index}")).collect(),
        };
        for name in &names {
            self.create_unless_present(name, workload)?;
        }
        let targets = self.ask(workload.timeout, true, async move |client| {
            let mut targets = Vec::new();
            for name in names {
                let (topic, ends) = client.offsets(&name, LogEdge::End).await?;
                targets.push(Target::new(topic, ends));
            }
            Ok(targets)
        })?;
        let needed = workload.records_per_request.unwrap_or(1);
        match targets.iter().find(|target| target.starts.len() < needed) {
            Some(Target { topic, starts, .. }) => Err(BenchError::Input(format!(
                "each request needs {needed} partitions, and topic {:?} has {}; raise --partitions or lower --records-per-request",
                topic.name,
                starts.len()
            ))),
            None => Ok(targets),
        }
    }

    fn create_unless_present(&mut self, name: &str, workload: &Workload) -> Result<(), BenchError> {
        let topic = NewTopic {
            name: name.into(),
            partitions: Some(workload.partitions as i32),
            replication_factor: workload.replication_factor,
            configs: workload.topic_configs.clone(),
        };
        if self.interrupt.load(Relaxed) {
            return Err(BenchError::Interrupted);
        }
        let is_named_by_user = workload.topic.is_some();
        // Never interrupted, since only its answer tells whose topic it is.
        let created = self.ask(workload.timeout, false, async move |client| {
            // Looking first spares a user who may not create topics.
            if is_named_by_user && client.topic(&topic.name).await.is_ok() {
                return Ok(false);
            }
            match client.create_topic(&topic).await {
                Err(error) if error.code() == Some(ErrorCode::TopicAlreadyExists) => {
                    Ok(!is_named_by_user)
                }
                result => result.map(|()| true),
            }
        });
        // A random name is ours even if the answer was lost.
        let may_be_ours = |error: &BenchError| {
            !is_named_by_user && matches!(error, BenchError::Client(error) if error.is_passing())
        };
        if created.as_ref().map_or_else(may_be_ours, |created| *created) {
            self.created.push(name.into());
        }
        created.map(drop)
    }

    pub fn producer_ids(&self, workload: &Workload) -> Result<Vec<(i64, i16)>, BenchError> {
        let count = if workload.is_idempotent() { workload.all_producers() } else { 0 };
        self.ask(workload.timeout, true, async move |client| {
            let mut ids = Vec::new();
            for _ in 0..count {
                ids.push(client.producer_id().await?);
            }
            Ok(ids)
        })
    }

    /// Where the targets' partitions end, once that covers all that was acknowledged.
    pub fn ends(
        &self,
        targets: &[Target],
        timeout: Duration,
    ) -> Result<Vec<Vec<Offset>>, BenchError> {
        let known = |target: &Target| {
            (0..target.starts.len()).map(|index| target.known_end(index)).collect()
        };
        let wanted: Vec<(_, Vec<_>)> =
            targets.iter().map(|target| (target.topic.name.clone(), known(target))).collect();
        self.ask(timeout, false, async move |client| {
            let deadline = Instant::now() + WATERMARK_PATIENCE;
            let mut all = Vec::new();
            for (name, known) in wanted {
                let (_, mut ends) = client.offsets(&name, LogEdge::End).await?;
                while ends.iter().zip(&known).any(|(end, known)| end < known)
                    && Instant::now() < deadline
                {
                    time::sleep(POLL_PAUSE).await;
                    (_, ends) = client.offsets(&name, LogEdge::End).await?;
                }
                ends.resize(known.len(), Offset(0));
                all.push(ends);
            }
            Ok(all)
        })
    }

    /// Deletes what [`Self::targets`] has created, and returns what is left with the cause.
    pub fn delete_created(&mut self, timeout: Duration) -> Vec<(String, String)> {
        let mut left = Vec::new();
        let mut outage: Option<String> = None;
        for name in std::mem::take(&mut self.created) {
            if let Some(cause) = &outage {
                left.push((name, cause.clone()));
                continue;
            }
            let topic = name.clone();
            if let Err(error) =
                self.ask(timeout, false, async move |client| client.delete_topic(&topic).await)
            {
                left.push((name, error.to_string()));
                outage = Some(error.to_string());
            }
        }
        left
    }

    fn ask<T: Send + 'static>(
        &self,
        timeout: Duration,
        is_interruptible: bool,
        question: impl AsyncFnOnce(&mut Client) -> Result<T, ClientError> + Send + 'static,
    ) -> Result<T, BenchError> {
        let (bootstrap, interrupt) = (self.bootstrap.clone(), self.interrupt.clone());
        block_on(self.shard.remote().call(move || async move {
            let answer = async {
                let options =
                    Options { client_id: CLIENT_ID, timeout: timeout.min(CONNECT_TIMEOUT) };
                let mut client = Client::connect(bootstrap, options).await?;
                client.set_timeout(timeout);
                question(&mut client).await
            };
            let interrupted = async {
                while !(is_interruptible && interrupt.load(Relaxed)) {
                    time::sleep(POLL_PAUSE).await;
                }
            };
            match select(pin!(answer), pin!(interrupted)).await {
                Either::Left((answer, _)) => Ok(answer?),
                Either::Right(_) => Err(BenchError::Interrupted),
            }
        }))
    }
}
