//! Accepts a listener's connections and deals them out to the shards.

use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use klamm_runtime::net::Acceptor;
use klamm_runtime::time::sleep;
use klamm_runtime::yield_now;

use crate::connection::{Client, hand_over};
use crate::shard::Shard;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub async fn accept_connections(shard: Rc<Shard>, name: Arc<str>, listener: TcpListener) {
    let acceptor = Acceptor::new(listener);
    for remote in shard.node.shards.iter().cycle() {
        let (stream, address) = match acceptor.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("listener {name} cannot accept a connection: {error}");
                sleep(RETRY_PAUSE).await;
                continue;
            }
        };
        let mut slot = shard.node.connections.take(1);
        if slot.is_none() {
            tracing::warn!("new connections must wait: raise max.connections or `ulimit -n`");
        }
        let slot = loop {
            match slot {
                Some(slot) => break slot,
                None => sleep(RETRY_PAUSE).await,
            }
            slot = shard.node.connections.take(1);
        };
        hand_over(remote, stream, Client::new(address, name.clone(), slot));
        yield_now().await;
    }
}
