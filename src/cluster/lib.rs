//! The cluster's metadata and its one writer, the controller.
//!
//! A call is decided against the current [`Metadata`] (`rules`), the resulting change is committed
//! to a raft log (`service`, `store`), and applying it yields the next snapshot (`state_machine`).

mod change;
mod controller;
mod error;
mod id;
mod metadata;
mod raft;
mod rules;
mod service;
mod state_machine;
mod store;

pub use controller::{Controller, ControllerOptions, MetadataWatch, Outcome};
pub use error::{ControllerError, Refusal};
pub use id::random_id;
pub use metadata::{Broker, Changes, Endpoint, Metadata, Partition, Replica, Topic};
pub use rules::{
    MAX_PARTITIONS_PER_BROKER, MAX_PARTITIONS_PER_REQUEST, NewTopic, PRODUCER_ID_BLOCK,
    Registration, TopicRef, validate_topic_name,
};
