//! What a Metadata response says about the cluster and its topics.

use std::collections::BTreeMap;

use klamm_wire::messages::MetadataResponse;
use klamm_wire::messages::metadata_response::MetadataResponseTopic;
use uuid::Uuid;

use crate::ClientError;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cluster {
    pub id: Option<String>,
    /// Each live broker's `host:port`, by its id.
    pub brokers: BTreeMap<i32, String>,
    pub controller: i32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub name: String,
    /// Nil if the broker is too old to have topic ids.
    pub id: Uuid,
    /// The `host:port` of each partition's leader, if it has one.
    pub leaders: Vec<Option<String>>,
}

impl Cluster {
    pub(crate) fn read(response: &MetadataResponse) -> Self {
        let brokers = response.brokers.iter().map(|broker| {
            let (host, port) = (broker.host.as_str(), broker.port);
            let is_ipv6 = host.contains(':');
            (
                broker.node_id.0,
                if is_ipv6 { format!("[{host}]:{port}") } else { format!("{host}:{port}") },
            )
        });
        Self {
            id: response.cluster_id.as_ref().map(|id| id.to_string()),
            brokers: brokers.collect(),
            controller: response.controller_id.0,
        }
    }

    pub(crate) fn read_topic(
        &self,
        name: &str,
        topic: &MetadataResponseTopic,
    ) -> Result<Topic, ClientError> {
        ClientError::check(topic.error_code, None, || format!("look up topic {name:?}"))?;
        let mut leaders = vec![None; topic.partitions.len()];
        for partition in &topic.partitions {
            let index = partition.partition_index;
            let leader = leaders.get_mut(index as usize).ok_or_else(|| {
                ClientError::Malformed(format!("topic {name:?} has no partition {index}"))
            })?;
            *leader = self.brokers.get(&partition.leader_id.0).cloned();
        }
        Ok(Topic { name: name.into(), id: topic.topic_id, leaders })
    }
}
