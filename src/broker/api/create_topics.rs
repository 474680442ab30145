use std::collections::BTreeMap;

use indexmap::IndexMap;
use klamm_cluster::{MAX_PARTITIONS_PER_REQUEST, NewTopic, Refusal, Topic};
use klamm_config::{BrokerConfig, ConfigEntry};
use klamm_wire::ErrorCode;
use klamm_wire::messages::create_topics_request::CreatableTopic;
use klamm_wire::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use klamm_wire::messages::{CreateTopicsRequest, CreateTopicsResponse, TopicName};
use klamm_wire::protocol::StrBytes;

use super::{Request, message, repeated};

const FIRST_DESCRIBING_VERSION: i16 = 5;

pub async fn handle(request: &Request<'_>, body: CreateTopicsRequest) -> CreateTopicsResponse {
    let (shard, config) = (request.shard, &request.shard.node.config);
    let mut results = IndexMap::<&TopicName, CreatableTopicResult>::new();
    let (mut names, mut new_topics) = (Vec::new(), Vec::new());
    let duplicates = repeated(body.topics.iter().map(|topic| &topic.name));
    for topic in &body.topics {
        let prepared = match body.topics.len() > MAX_PARTITIONS_PER_REQUEST {
            _ if duplicates.contains(&topic.name) => {
                Err(Refusal::new(ErrorCode::InvalidRequest, "The request names this topic twice."))
            }
            true => Err(Refusal::new(
                ErrorCode::PolicyViolation,
                format!("One request may create at most {MAX_PARTITIONS_PER_REQUEST} partitions."),
            )),
            false => prepare(config, topic),
        };
        let result = results.entry(&topic.name).or_default();
        match prepared {
            Ok(new_topic) => {
                names.push(&topic.name);
                new_topics.push(new_topic);
            }
            Err(refusal) => *result = refused(&refusal),
        }
    }

    let outcome = shard.node.controller.create_topics(new_topics, body.validate_only).await;
    shard.await_published(outcome.version).await;
    for (name, result) in names.into_iter().zip(outcome.results) {
        results[name] =
            result.map_or_else(|refusal| refused(&refusal), |topic| created(request, &topic));
    }
    let results = results.into_iter().map(|(name, result)| result.with_name(name.clone()));
    CreateTopicsResponse::default().with_topics(results.collect())
}

/// Checks what the controller does not, and fills in this broker's defaults.
fn prepare(config: &BrokerConfig, topic: &CreatableTopic) -> Result<NewTopic, Refusal> {
    let invalid = |message| Refusal::new(ErrorCode::InvalidConfig, message);
    let configs = topic.configs.iter().map(|entry| match &entry.value {
        Some(value) => Ok((entry.name.to_string(), value.to_string())),
        None => Err(invalid(format!("{:?} has no value.", entry.name))),
    });
    let configs: BTreeMap<_, _> = configs.collect::<Result<_, _>>()?;
    config.topic_defaults.validate(&configs).map_err(invalid)?;

    let assignments: Vec<_> = (topic.assignments.iter())
        .map(|placed| (placed.partition_index, placed.broker_ids.iter().map(|id| id.0).collect()))
        .collect();
    let (mut partitions, mut replication_factor) = (topic.num_partitions, topic.replication_factor);
    if assignments.is_empty() && partitions == -1 {
        partitions = config.num_partitions;
    }
    if assignments.is_empty() && replication_factor == -1 {
        replication_factor = config.default_replication_factor;
    }
    Ok(NewTopic {
        name: topic.name.to_string(),
        partitions,
        replication_factor,
        assignments,
        configs,
    })
}

fn refused(refusal: &Refusal) -> CreatableTopicResult {
    CreatableTopicResult::default()
        .with_error_code(refusal.code.code())
        .with_error_message(message(&refusal.message))
}

fn created(request: &Request<'_>, topic: &Topic) -> CreatableTopicResult {
    let result = CreatableTopicResult::default().with_topic_id(topic.id).with_error_message(None);
    if request.head.version < FIRST_DESCRIBING_VERSION {
        return result;
    }
    let describe = |entry: ConfigEntry| {
        CreatableTopicConfigs::default()
            .with_name(StrBytes::from_static_str(entry.name))
            .with_value(entry.value.map(Into::into))
            .with_config_source(entry.source)
            .with_read_only(entry.read_only)
            .with_is_sensitive(entry.sensitive)
    };
    let configs = request.shard.node.config.topic_defaults.describe(&topic.configs);
    result
        .with_num_partitions(topic.partitions.len() as i32)
        .with_replication_factor(
            topic.partitions.first().map_or(0, |first| first.replicas.len() as i16),
        )
        .with_configs(Some(configs.into_iter().map(describe).collect()))
}
