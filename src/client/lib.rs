//! A small Kafka client that runs on a shard. It works with any Kafka broker, over plain TCP.
//!
//! [`Client`] asks the cluster about topics and administers them. Records travel on a
//! [`Connection`] to a partition's leader: out through [`Connection::produce`], and in through a
//! [`Fetcher`]. Neither copies large batches.

mod client;
mod connection;
mod error;
mod fetch;
mod outbox;
mod produce;
mod topic;

#[cfg(test)]
mod tests;

pub use client::{Client, LogEdge, NewTopic};
pub use connection::{Connection, Options, Reply};
pub use error::{ClientError, error_name};
pub use fetch::{FetchLimits, Fetched, Fetcher, batches};
pub use produce::{Ack, Acks, ProduceFrame};
pub use topic::{Cluster, Topic};
