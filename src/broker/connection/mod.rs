//! One client connection. Consecutive Produce requests overlap; any other request runs alone.

mod affinity;
mod frames;
mod replies;
mod turn;

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::sync::Arc;

use bytes::BytesMut;
use klamm_runtime::net::Socket;
use klamm_runtime::{Remote, spawn};
use klamm_wire::WireError;
use klamm_wire::messages::ApiKey;
use klamm_wire::request::RequestHead;

pub use self::affinity::Affinity;
use self::frames::Frames;
use self::replies::Replies;
use self::turn::Turn;
use crate::api::{self, Request};
use crate::node::Slot;
use crate::shard::Shard;

/// What a request costs beyond its frame, in memory and in work.
const REQUEST_OVERHEAD_BYTES: usize = 1 << 10;

/// All that a connection takes along when it moves to another shard.
pub struct Client {
    address: SocketAddr,
    pub listener: Arc<str>,
    pub affinity: Affinity,
    pub turn: Turn,
    unparsed: BytesMut,
    _slot: Slot,
}

impl Client {
    pub fn new(address: SocketAddr, listener: Arc<str>, slot: Slot) -> Self {
        let (affinity, turn, unparsed) = Default::default();
        Self { address, listener, affinity, turn, unparsed, _slot: slot }
    }
}

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
pub enum Disconnect {
    #[error("the client has left")]
    Left,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error("it stalled in the middle of a request (see socket.stall.timeout.ms)")]
    StalledRequest,
    #[error("it has not read its replies for socket.stall.timeout.ms")]
    StalledReply,
    #[error("it announced a request of {found} bytes, and socket.request.max.bytes is {limit}")]
    FrameSize { found: i32, limit: usize },
    #[error("it sent version {version} of API {key}, which this broker does not serve")]
    Unsupported { key: i16, version: i16 },
    #[error("it named a topic of {0} bytes, and no name has more than 249")]
    LongName(usize),
    #[error("its reply has {0} bytes, and unread replies have used up the shard's memory")]
    NoRoomForReply(usize),
    #[error("a Produce with acks=0 failed with {0}, and has no reply to say so")]
    UnansweredError(klamm_wire::ErrorCode),
    #[error(transparent)]
    Wire(#[from] WireError),
}

pub fn hand_over(shard: &Remote, stream: TcpStream, client: Client) {
    shard.post(move || spawn(serve(Shard::current(), stream, client)));
}

async fn serve(shard: Rc<Shard>, stream: TcpStream, mut client: Client) {
    let Ok(socket) = Socket::new(stream) else { return };
    let mut replies = Replies::new(&shard, &socket);
    let mut result = serve_requests(&shard, &socket, &mut client, &mut replies).await;
    result = replies.finish().await.and(result);
    match result {
        Ok(better_shard) => {
            hand_over(&shard.node.shards[better_shard], socket.into_stream(), client)
        }
        Err(reason @ (Disconnect::Left | Disconnect::Io(_) | Disconnect::Idle)) => {
            tracing::debug!("the connection from {} has ended: {reason}", client.address);
        }
        Err(reason) => tracing::warn!("closing the connection from {}: {reason}", client.address),
    }
}

/// Returns the shard that the connection should move to.
async fn serve_requests(
    shard: &Rc<Shard>,
    socket: &Socket,
    client: &mut Client,
    replies: &mut Replies<'_>,
) -> Result<usize, Disconnect> {
    let frames = Frames { shard, socket };
    loop {
        let (mut body, memory) = replies.while_sending(frames.next(&mut client.unparsed)).await??;
        let frame_bytes = body.len();
        let mut head = RequestHead::parse(&mut body)?;
        // It would keep the whole frame alive.
        head.client_id = None;
        let api = api::served(&head)?;
        let request = Request { shard, socket, client, head };
        if api == ApiKey::Produce {
            let reply = replies.while_sending(api::start_produce(request, body, memory)).await??;
            replies.push(reply).await?;
        } else {
            replies.flush().await?;
            // Handlers are large, and most connections are between requests.
            let reply = Box::pin(api::handle(api, request, body, memory)).await?;
            replies.send(reply).await?;
            client.turn.spend(frame_bytes);
        }
        if let Some(better_shard) = client.affinity.verdict().filter(|&index| index != shard.index)
        {
            return Ok(better_shard);
        }
        client.turn.spend(REQUEST_OVERHEAD_BYTES);
        replies.while_sending(client.turn.yield_if_used_up()).await?;
    }
}
