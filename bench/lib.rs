//! A load generator for any Kafka broker, whose latency runs from each record's planned send.
//!
//! Describe a [`Workload`], then [`run`] it against a [`Setup`]. The [`Results`] judge themselves,
//! and [`report`] and [`compare`] present them. [`LocalBroker`] starts a Klamm to measure.

pub mod compare;
mod error;
mod generator;
mod host;
mod local_broker;
pub mod report;
pub mod results;
mod run;
pub mod units;
pub mod workload;

pub use error::BenchError;
pub use local_broker::LocalBroker;
pub use results::Results;
pub use run::{Event, Phase, Progress, Setup, run};
pub use workload::Workload;
