//! The APIs that Klamm serves, and the way from a request to its handler.

mod api_versions;
mod create_topics;
mod delete_topics;
mod fetch;
mod find_coordinator;
mod init_producer_id;
mod list_offsets;
mod metadata;
mod offset_for_leader_epoch;
mod produce;

use std::collections::HashSet;
use std::hash::Hash;
use std::rc::Rc;

use bytes::Bytes;
use futures::future::LocalBoxFuture;
use klamm_runtime::Reservation;
use klamm_runtime::net::Socket;
use klamm_storage::Piece;
use klamm_wire::messages::{self, ApiKey, TopicName};
use klamm_wire::protocol::{Decodable, Encodable, HeaderVersion, Message, StrBytes, VersionRange};
use klamm_wire::request::{RequestHead, decode, encode_response};
use klamm_wire::{ErrorCode, WireError};

pub use self::fetch::Sessions;
pub use self::produce::start as start_produce;
use crate::connection::{Client, Disconnect};
use crate::shard::Shard;

/// A whole frame.
pub struct Reply {
    pub pieces: Vec<Piece>,
    /// Counts the files that the pieces hold open.
    _files: Option<Reservation>,
}

/// The reply to a request that overlaps with others, if it has one.
pub type PendingReply = LocalBoxFuture<'static, Result<Option<Bytes>, Disconnect>>;

const NULL_ARRAY: [u8; 4] = (-1_i32).to_be_bytes();
/// A name that is only a little too long is still answered as unknown.
const MAX_NAME_BYTES: usize = 512;
/// A reply up to this size goes straight into the socket.
const SMALL_REPLY_BYTES: usize = 256 << 10;
const READ_UNCOMMITTED: i8 = 0;
const READ_COMMITTED: i8 = 1;

/// Every version that Kafka 4.4 serves of each.
const SERVED: [(ApiKey, VersionRange); 10] = [
    (ApiKey::Produce, messages::ProduceRequest::VERSIONS),
    (ApiKey::Fetch, messages::FetchRequest::VERSIONS),
    (ApiKey::ListOffsets, messages::ListOffsetsRequest::VERSIONS),
    (ApiKey::Metadata, messages::MetadataRequest::VERSIONS),
    (ApiKey::FindCoordinator, messages::FindCoordinatorRequest::VERSIONS),
    (ApiKey::ApiVersions, messages::ApiVersionsRequest::VERSIONS),
    (ApiKey::CreateTopics, messages::CreateTopicsRequest::VERSIONS),
    (ApiKey::DeleteTopics, messages::DeleteTopicsRequest::VERSIONS),
    (ApiKey::InitProducerId, messages::InitProducerIdRequest::VERSIONS),
    (ApiKey::OffsetForLeaderEpoch, messages::OffsetForLeaderEpochRequest::VERSIONS),
];

/// A request's header, and where it came from.
pub struct Request<'a> {
    pub shard: &'a Rc<Shard>,
    pub socket: &'a Socket,
    pub client: &'a mut Client,
    pub head: RequestHead,
}

/// ApiVersions has an answer for any version. Otherwise Kafka closes the connection, and so do we.
pub fn served(head: &RequestHead) -> Result<ApiKey, Disconnect> {
    let RequestHead { api_key: key, version, .. } = *head;
    let found = SERVED.iter().find(|(api, versions)| {
        *api as i16 == key && (*api == ApiKey::ApiVersions || includes(*versions, version))
    });
    found.map(|(api, _)| *api).ok_or(Disconnect::Unsupported { key, version })
}

fn includes(versions: VersionRange, version: i16) -> bool {
    (versions.min..=versions.max).contains(&version)
}

/// Handles a request that runs alone.
pub async fn handle(
    api: ApiKey,
    request: Request<'_>,
    body: Bytes,
    memory: Reservation,
) -> Result<Reply, Disconnect> {
    let (key, version) = (request.head.api_key, request.head.version);
    match api {
        ApiKey::Fetch => fetch::handle(request, body, memory).await,
        ApiKey::ApiVersions => api_versions::handle(&request, body),
        ApiKey::Metadata if version == 0 && body.starts_with(&NULL_ARRAY) => {
            Err(WireError::Malformed("Metadata v0 cannot have a null list".to_owned()).into())
        }
        ApiKey::Metadata => request.answer(body, metadata::handle).await,
        ApiKey::ListOffsets => {
            let body: messages::ListOffsetsRequest = decode(body, version)?;
            check_names(body.topics.iter().map(|topic| &topic.name))?;
            request.reply(version, &list_offsets::handle(&request, body).await)
        }
        ApiKey::FindCoordinator => request.answer(body, find_coordinator::handle).await,
        ApiKey::CreateTopics => request.answer(body, create_topics::handle).await,
        ApiKey::DeleteTopics => request.answer(body, delete_topics::handle).await,
        ApiKey::InitProducerId => request.answer(body, init_producer_id::handle).await,
        ApiKey::OffsetForLeaderEpoch => {
            let body: messages::OffsetForLeaderEpochRequest = decode(body, version)?;
            check_names(body.topics.iter().map(|topic| &topic.topic))?;
            request.reply(version, &offset_for_leader_epoch::handle(&request, body).await)
        }
        _ => Err(Disconnect::Unsupported { key, version }),
    }
}

impl Request<'_> {
    async fn answer<Q: Decodable, A: Encodable + HeaderVersion>(
        &self,
        body: Bytes,
        handler: impl AsyncFnOnce(&Self, Q) -> A,
    ) -> Result<Reply, Disconnect> {
        let response = handler(self, decode(body, self.head.version)?).await;
        self.reply(self.head.version, &response)
    }

    fn reply(
        &self,
        version: i16,
        response: &(impl Encodable + HeaderVersion),
    ) -> Result<Reply, Disconnect> {
        let frame = encode_response(self.head.correlation_id, version, response)?;
        if frame.len() > SMALL_REPLY_BYTES && self.shard.memory.replies.is_overdrawn() {
            return Err(Disconnect::NoRoomForReply(frame.len()));
        }
        Ok(Reply { pieces: vec![Piece::Memory(frame)], _files: None })
    }
}

/// A copy, so that it does not keep a request's frame alive.
fn text(string: &str) -> StrBytes {
    string.to_owned().into()
}

/// An error message, cut short where it quotes more of a request than a reply can hold.
fn message(string: &str) -> Option<StrBytes> {
    Some(text(&string[..string.floor_char_boundary(1024)]))
}

/// For requests whose cost is a name's length times its partitions, or that keep the name.
fn check_names<'a>(mut names: impl Iterator<Item = &'a TopicName>) -> Result<(), Disconnect> {
    names
        .find(|name| name.len() > MAX_NAME_BYTES)
        .map_or(Ok(()), |name| Err(Disconnect::LongName(name.len())))
}

fn check_isolation_level(level: i8) -> Result<(), ErrorCode> {
    matches!(level, READ_UNCOMMITTED | READ_COMMITTED)
        .then_some(())
        .ok_or(ErrorCode::UnknownServerError)
}

/// The keys that occur more than once.
fn repeated<K: Hash + Eq + Clone>(keys: impl IntoIterator<Item = K>) -> HashSet<K> {
    let mut seen = HashSet::new();
    keys.into_iter().filter(|key| !seen.insert(key.clone())).collect()
}
