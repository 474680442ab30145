//! The broker: start-up, connections, routing between shards, and one file for each API.

mod accept;
mod api;
mod connection;
mod memory;
mod node;
mod partition;
mod publish;
mod shard;
mod start;
mod topics;

pub use klamm_storage::StorageError;
pub use start::{Broker, Listening, StartError};
