//! The few requests that the scoreboard sends itself.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::task::ready;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::{Either, select};
use klamm_client::{Acks, Client, Connection, LogEdge, NewTopic, Options};
use klamm_runtime::{run_on_new_shard, time};
use klamm_wire::Offset;
use klamm_wire::batch::{BatchBuilder, Codec};

use crate::interrupt::{self, LONGEST_WAIT};

const OPTIONS: Options = Options { client_id: "klamm-scoreboard", timeout: LONGEST_WAIT };
const INTERRUPT_POLL: Duration = Duration::from_millis(100);

pub struct Admin(Client);

/// Connects, and runs `requests` on a shard on `cpu`.
pub fn run<T: Send + 'static>(
    address: SocketAddr,
    cpu: usize,
    requests: impl AsyncFnOnce(&mut Admin) -> Result<T> + Send + 'static,
) -> Result<T> {
    run_on_new_shard("admin", cpu, move || async move {
        let work = async {
            let client = Client::connect(vec![address.to_string()], OPTIONS).await?;
            requests(&mut Admin(client)).await
        };
        let interrupted = async {
            loop {
                time::sleep(INTERRUPT_POLL).await;
                interrupt::check()?;
            }
        };
        match select(pin!(work), pin!(interrupted)).await {
            Either::Left((result, _)) | Either::Right((result, _)) => result,
        }
    })?
}

impl Admin {
    pub async fn create(&mut self, topic: &str, partitions: usize) -> Result<()> {
        let topic = NewTopic {
            name: topic.into(),
            partitions: Some(partitions.try_into()?),
            replication_factor: None,
            configs: Default::default(),
        };
        Ok(self.0.create_topic(&topic).await?)
    }

    /// Waits until every partition is served.
    pub async fn ends(&mut self, topic: &str) -> Result<Vec<Offset>> {
        Ok(self.0.offsets(topic, LogEdge::End).await?.1)
    }

    /// Sends one record to partition 0, and returns its offset.
    pub async fn produce_one(&mut self, topic: &str) -> Result<Offset> {
        let topic = self.0.topic(topic).await?;
        let leader = topic.leaders.first().cloned().flatten().context("the topic has no leader")?;
        let mut connection = Connection::open(&leader, OPTIONS).await?;
        let mut batch = BatchBuilder::new();
        batch.push(time::unix_ms(), None, Some(b"first"), &[]);
        let timeout_ms = LONGEST_WAIT.as_millis() as i32;
        connection
            .produce(&topic, Acks::All, timeout_ms, 1)?
            .attach(0, batch.finish(Codec::None, None));
        let exchange = poll_fn(|context| {
            ready!(connection.poll_flush(context))?;
            connection.poll_reply(context)
        });
        let reply =
            time::timeout(LONGEST_WAIT, exchange).await.context("a record got no reply")??;
        let mut results = Vec::new();
        reply.for_each_ack(|ack| results.push(ack.result))?;
        match results[..] {
            [Ok(offset)] => Ok(offset),
            _ => bail!("a record got the reply {results:?}"),
        }
    }
}
