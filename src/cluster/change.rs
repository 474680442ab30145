//! What one log entry does to the metadata.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::metadata::{Broker, Topic};

/// A decision already made, so that replaying it needs no rule, limit or random number, and gives
/// the same result on every node and release. Variants are stored by position: add only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Change {
    /// Also starts a new epoch for every partition that the broker leads.
    RegisterBroker(Broker),
    CreateTopics(Vec<Arc<Topic>>),
    DeleteTopics(Vec<Uuid>),
    ReserveProducerIds {
        end: i64,
    },
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RegisterBroker(broker) => write!(f, "register broker {}", broker.id),
            Self::CreateTopics(topics) => write!(f, "create {} topics", topics.len()),
            Self::DeleteTopics(ids) => write!(f, "delete {} topics", ids.len()),
            Self::ReserveProducerIds { end } => write!(f, "reserve producer ids below {end}"),
        }
    }
}
