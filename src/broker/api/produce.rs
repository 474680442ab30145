//! Produce. The connection's shard validates each batch, the partition's shard appends it, and the
//! reply waits for the commits.

use bytes::Bytes;
use futures::FutureExt;
use indexmap::IndexMap;
use klamm_runtime::time::unix_ms;
use klamm_runtime::{Reservation, yield_now};
use klamm_storage::{AppendError, Appended, LogId, RollPolicy};
use klamm_wire::ErrorCode;
use klamm_wire::batch::{Codec, NO_TIMESTAMP, Rejection, ValidBatch};
use klamm_wire::messages::ProduceResponse;
use klamm_wire::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use klamm_wire::produce::{ProducePartition, ProduceRequest};
use klamm_wire::request::{RequestHead, encode_response};
use smallvec::SmallVec;

use super::{PendingReply, Request, message, text};
use crate::connection::Disconnect;
use crate::partition::{Partition, error_code};
use crate::shard::{ByShard, Shard};
use crate::topics::{NO_EPOCH, TopicView, is_internal};

const FIRST_TOPIC_ID_VERSION: i16 = 13;
const UNKNOWN_OFFSET: i64 = -1;
/// A request lets other tasks run after this much validation.
const TURN_BYTES: usize = 2 << 20;
/// Counts a batch as work beyond its size.
const BATCH_OVERHEAD_BYTES: usize = 1 << 10;
/// A compressed batch may be far more work than its size says.
const COMPRESSED_BATCH_BYTES: usize = TURN_BYTES / 4;

/// A partition's place in the response: its topic's index, and its own.
type Place = (usize, usize);

struct Refusal {
    rejection: Rejection,
    log_start: i64,
}

/// Boxed, since nearly every batch is accepted.
type Refused = Box<Refusal>;

/// A batch on its way to its log. An invalid one goes there too, as its reply gives the log's start.
struct Routed {
    log: LogId,
    batch: Result<ValidBatch, Box<Rejection>>,
    policy: RollPolicy,
}

/// A batch that waits for its commit.
struct Staged {
    partition: Partition,
    appended: Appended,
    append_time: Option<i64>,
}

struct Stored {
    base_offset: i64,
    append_time: Option<i64>,
    log_start: i64,
}

/// Appends the request's batches, so that the next request's come after them.
pub async fn start(
    request: Request<'_>,
    body: Bytes,
    memory: Reservation,
) -> Result<PendingReply, Disconnect> {
    let Request { shard, client, head: RequestHead { version, correlation_id, .. }, .. } = request;
    let ProduceRequest { acks, topics, transactional_id, .. } =
        ProduceRequest::decode(body, version)?;
    let context = Context {
        shard,
        version,
        acks,
        has_transaction: transactional_id.is_some(),
        now_ms: unix_ms(),
    };
    let mut responses = Vec::with_capacity(topics.len());
    let mut local = SmallVec::<[(Place, Staged); 1]>::new();
    let mut remote = ByShard::default();
    let mut turn_bytes = 0;
    for topic in topics {
        let view = shard
            .topics
            .borrow()
            .find(version >= FIRST_TOPIC_ID_VERSION, &topic.name, topic.id)
            .cloned();
        let mut partitions = Vec::with_capacity(topic.partitions.len());
        for partition in topic.partitions {
            if turn_bytes >= TURN_BYTES {
                turn_bytes = 0;
                yield_now().await;
            }
            let place = (responses.len(), partitions.len());
            let mut response = PartitionProduceResponse::default().with_index(partition.index);
            turn_bytes += work_bytes(&partition);
            let dispatched = context
                .route(view.as_deref().map_err(|error| *error), partition)
                .and_then(|routed| {
                    let owner = shard.owner(routed.log);
                    client.affinity.note(owner);
                    match owner == shard.index {
                        true => local.push((place, routed.stage(shard, context.now_ms)?)),
                        false => remote.push(owner, (place, routed)),
                    }
                    Ok(())
                });
            if let Err(refused) = dispatched {
                fill_in(&mut response, Err(refused));
            }
            partitions.push(response);
        }
        let name = view.map_or_else(|_| text(&topic.name), |view| view.name.clone());
        let response =
            TopicProduceResponse::default().with_name(name.into()).with_topic_id(topic.id);
        responses.push(response.with_partition_responses(partitions));
    }
    let now_ms = context.now_ms;
    let remote: Vec<_> = (remote.into_iter())
        .map(|(owner, batches)| shard.on(owner, move |shard| store_all(&shard, batches, now_ms)))
        .collect();

    let reply = async move {
        let mut record = |(topic, partition): Place, result| {
            fill_in(&mut responses[topic].partition_responses[partition], result);
        };
        for (place, staged) in local {
            record(place, staged.committed().await);
        }
        for call in remote {
            call.await.into_iter().for_each(|(place, result)| record(place, result));
        }
        drop(memory);
        if acks == 0 {
            let mut partitions = responses.iter().flat_map(|topic| &topic.partition_responses);
            let error =
                partitions.find_map(|partition| ErrorCode::try_from_code(partition.error_code));
            return error.map_or(Ok(None), |error| Err(Disconnect::UnansweredError(error)));
        }
        let response = ProduceResponse::default().with_responses(merge_topics(responses));
        Ok(Some(encode_response(correlation_id, version, &response)?))
    };
    Ok(reply.boxed_local())
}

fn work_bytes(partition: &ProducePartition) -> usize {
    let records = partition.records.as_deref().unwrap_or_default();
    let header = klamm_wire::batch::BatchHeader::parse(records);
    let is_plain =
        header.is_ok_and(|header| header.codec().is_ok_and(|codec| codec == Codec::None));
    records.len() + if is_plain { BATCH_OVERHEAD_BYTES } else { COMPRESSED_BATCH_BYTES }
}

struct Context<'a> {
    shard: &'a Shard,
    version: i16,
    acks: i16,
    has_transaction: bool,
    now_ms: i64,
}

impl Context<'_> {
    fn route(
        &self,
        topic: Result<&TopicView, ErrorCode>,
        partition: ProducePartition,
    ) -> Result<Routed, Refused> {
        let topic = topic.map_err(refuse)?;
        let route = self.shard.route(topic, partition.index, NO_EPOCH).map_err(refuse)?;
        if !(-1..=1).contains(&self.acks) {
            return Err(refuse(ErrorCode::InvalidRequiredAcks));
        }
        if is_internal(&topic.name) {
            return Err(refuse(ErrorCode::InvalidTopicException));
        }
        let policy = topic.roll_policy(route.log);
        let mut validator = self.shard.validator.borrow_mut();
        let batch =
            match validator.validate(partition.records, self.version, &topic.rules, self.now_ms) {
                Ok(batch) if batch.header.is_transactional() => {
                    return Err(refuse(match self.has_transaction {
                        // Kafka's answer while no coordinator can vouch for the transaction.
                        true => ErrorCode::NotEnoughReplicas,
                        false => ErrorCode::TransactionalIdAuthorizationFailed,
                    }));
                }
                Ok(batch) if batch.header.size_bytes as u64 > policy.segment_bytes => {
                    return Err(refuse(ErrorCode::RecordListTooLarge));
                }
                Ok(mut batch) => {
                    batch.header.leader_epoch = route.leader_epoch;
                    Ok(batch)
                }
                Err(rejection) if omits_log_start(&rejection) => return Err(refuse(rejection)),
                Err(rejection) => Err(Box::new(rejection)),
            };
        Ok(Routed { log: route.log, batch, policy })
    }
}

fn omits_log_start(rejection: &Rejection) -> bool {
    rejection.is_framing
        || matches!(rejection.code, ErrorCode::MessageTooLarge | ErrorCode::CorruptMessage)
}

/// Appends at once, and returns what waits for the commits.
fn store_all(
    shard: &Shard,
    batches: Vec<(Place, Routed)>,
    now_ms: i64,
) -> impl Future<Output = Vec<(Place, Result<Stored, Refused>)>> + use<> {
    let staged: Vec<_> =
        batches.into_iter().map(|(place, batch)| (place, batch.stage(shard, now_ms))).collect();
    async move {
        let mut results = Vec::with_capacity(staged.len());
        for (place, staged) in staged {
            results.push((place, async { staged?.committed().await }.await));
        }
        results
    }
}

impl Routed {
    fn stage(self, shard: &Shard, now_ms: i64) -> Result<Staged, Refused> {
        let partition = shard.partition(self.log).map_err(refuse)?;
        let refuse_here =
            |rejection| Box::new(Refusal { rejection, log_start: log_start(&partition) });
        let ValidBatch { header, body, log_append_time } =
            self.batch.map_err(|rejection| refuse_here(*rejection))?;
        let appended = partition.store.append(&partition.log, header, &body, &self.policy, now_ms);
        let appended = appended.map_err(|error| {
            let code = match error {
                AppendError::OutOfOrderSequence { .. } => ErrorCode::OutOfOrderSequenceNumber,
                AppendError::StaleProducerEpoch { .. } => ErrorCode::InvalidProducerEpoch,
                // Its text names files, which are the operator's business.
                AppendError::Storage(error) => return refuse(error_code(error)),
            };
            refuse_here(Rejection::new(code, error.to_string()))
        })?;
        Ok(Staged {
            partition,
            appended,
            append_time: appended.original_timestamp.or(log_append_time),
        })
    }
}

impl Staged {
    async fn committed(self) -> Result<Stored, Refused> {
        let Self { partition, appended, append_time } = self;
        let committed = partition.store.committed(&partition.log, appended).await;
        committed.map_err(|error| refuse(error_code(error)))?;
        Ok(Stored {
            base_offset: appended.base_offset.0,
            append_time,
            log_start: log_start(&partition),
        })
    }
}

fn log_start(partition: &Partition) -> i64 {
    partition.watermarks().map_or(UNKNOWN_OFFSET, |marks| marks.start.0)
}

fn refuse(rejection: impl Into<Rejection>) -> Refused {
    Box::new(Refusal { rejection: rejection.into(), log_start: UNKNOWN_OFFSET })
}

/// A topic that the request lists twice gets one entry.
fn merge_topics(responses: Vec<TopicProduceResponse>) -> Vec<TopicProduceResponse> {
    if responses.len() < 2 {
        return responses;
    }
    let mut merged = IndexMap::<_, TopicProduceResponse>::new();
    for mut response in responses {
        let partitions = std::mem::take(&mut response.partition_responses);
        let entry = merged.entry((response.name.clone(), response.topic_id)).or_insert(response);
        entry.partition_responses.extend(partitions);
    }
    merged.into_values().collect()
}

fn fill_in(response: &mut PartitionProduceResponse, result: Result<Stored, Refused>) {
    match result {
        Ok(stored) => {
            response.base_offset = stored.base_offset;
            response.log_append_time_ms = stored.append_time.unwrap_or(NO_TIMESTAMP);
            response.log_start_offset = stored.log_start;
        }
        Err(refusal) => {
            let Refusal { rejection: refused, log_start } = *refusal;
            response.log_start_offset = log_start;
            response.error_code = refused.code.code();
            response.base_offset = UNKNOWN_OFFSET;
            response.error_message = refused.message.as_deref().and_then(message);
            response.record_errors.extend(refused.record_errors.iter().map(|(index, reason)| {
                BatchIndexAndErrorMessage::default()
                    .with_batch_index(*index)
                    .with_batch_index_error_message(message(reason))
            }));
        }
    }
}
