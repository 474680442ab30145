//! Produce. The connection's shard validates each batch, the partition's shard appends it, and the
//! reply waits for the commits.

mod append;
mod response;

use std::rc::Rc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use klamm_runtime::Reservation;
use klamm_runtime::time::unix_ms;
use klamm_wire::ErrorCode;
use klamm_wire::batch::Rejection;
use klamm_wire::produce::{ProducePartition, ProduceRequest};
use klamm_wire::request::RequestHead;
use smallvec::SmallVec;

use self::append::{Routed, Staged, stage_all, store_all};
use self::response::{Place, Refused, Response, Stored, refuse};
use super::{PendingReply, Request, text};
use crate::connection::Disconnect;
use crate::shard::{ByShard, Shard};
use crate::topics::{NO_EPOCH, TopicView, is_internal};

const FIRST_TOPIC_ID_VERSION: i16 = 13;
/// Counts a batch as work beyond its size.
const BATCH_OVERHEAD_BYTES: usize = 1 << 10;
/// This shard's own batches are appended in groups, while they are still in the processor's cache.
const OWN_STEP_BYTES: usize = 128 << 10;

/// Appends the request's batches, so that the next request's come after them.
pub async fn start(
    request: Request<'_>,
    body: Bytes,
    memory: Reservation,
) -> Result<PendingReply, Disconnect> {
    let Request { shard, client, head: RequestHead { version, correlation_id, .. }, .. } = request;
    let budget = shard.memory.for_request(body.len());
    let ProduceRequest { acks, topics, transactional_id, .. } =
        ProduceRequest::decode(body, version)?;
    let context = Context {
        shard,
        version,
        acks,
        has_transaction: transactional_id.is_some(),
        now_ms: unix_ms(),
    };
    let mut response = Response::default();
    let mut appends = Appends::default();
    // A topic's compression.type can make a batch far larger than it was in the frame.
    let mut growth = budget.overdraw(0);
    for topic in topics {
        let by_id = version >= FIRST_TOPIC_ID_VERSION;
        let view = shard.topics.borrow().find(by_id, &topic.name, topic.id).cloned();
        let name = view.as_ref().map_or_else(|_| text(&topic.name), |view| view.name.clone());
        response.add_topic(name, topic.id, topic.partitions.len());
        for partition in topic.partitions {
            if growth.amount() > 0 && budget.is_overdrawn() {
                appends.start(shard, context.now_ms);
                std::mem::take(&mut appends).committed(&mut response).await;
                growth.release();
            }
            client.turn.yield_if_used_up().await;
            let place = response.add_partition(partition.index);
            let sent_bytes = partition.records.as_ref().map_or(0, Bytes::len);
            let routed = context.route(view.as_deref().map_err(|error| *error), partition);
            let decompressed_bytes = shard.validator.borrow_mut().take_decompressed_bytes();
            client.turn.spend(sent_bytes + decompressed_bytes + BATCH_OVERHEAD_BYTES);
            match routed {
                Ok(routed) => {
                    client.affinity.note(shard.owner(routed.log));
                    growth.grow(routed.size_bytes().saturating_sub(sent_bytes));
                    appends.add(shard, place, routed);
                }
                Err(refused) => response.fill_in(place, Err(refused)),
            }
            if appends.own_bytes >= OWN_STEP_BYTES {
                appends.start_own(shard, context.now_ms);
            }
        }
    }
    appends.start(shard, context.now_ms);

    let reply = async move {
        appends.committed(&mut response).await;
        drop((memory, growth));
        match acks {
            0 => response
                .first_error()
                .map_or(Ok(None), |error| Err(Disconnect::UnansweredError(error))),
            _ => Ok(Some(response.encode(correlation_id, version)?)),
        }
    };
    Ok(reply.boxed_local())
}

type Results = Vec<(Place, Result<Stored, Refused>)>;

/// A request's batches, from their validation to their commits.
#[derive(Default)]
struct Appends {
    own: SmallVec<[(Place, Routed); 1]>,
    own_bytes: usize,
    here: SmallVec<[(Place, Result<Staged, Refused>); 1]>,
    unsent: ByShard<(Place, Routed)>,
    elsewhere: Vec<LocalBoxFuture<'static, Results>>,
}

impl Appends {
    fn add(&mut self, shard: &Shard, place: Place, routed: Routed) {
        let owner = shard.owner(routed.log);
        if owner == shard.index {
            self.own_bytes += routed.size_bytes();
            self.own.push((place, routed));
        } else {
            self.unsent.push(owner, (place, routed));
        }
    }

    /// Each other shard gets its batches in one message.
    fn start(&mut self, shard: &Rc<Shard>, now_ms: i64) {
        for (owner, batches) in std::mem::take(&mut self.unsent) {
            let call = shard.on(owner, move |shard| store_all(&shard, batches, now_ms));
            self.elsewhere.push(call.boxed_local());
        }
        self.start_own(shard, now_ms);
    }

    fn start_own(&mut self, shard: &Shard, now_ms: i64) {
        self.here.extend(stage_all(shard, &self.own, now_ms));
        self.own.clear();
        self.own_bytes = 0;
    }

    async fn committed(self, response: &mut Response) {
        for (place, staged) in self.here {
            response.fill_in(place, async { staged?.committed().await }.await);
        }
        for call in self.elsewhere {
            call.await.into_iter().for_each(|(place, result)| response.fill_in(place, result));
        }
    }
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
