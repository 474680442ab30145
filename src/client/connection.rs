//! One connection to one broker. Requests may overlap, and their replies come in order.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use klamm_runtime::net::Socket;
use klamm_runtime::{fs, time};
use klamm_wire::messages::{ApiKey, ApiVersionsRequest};
use klamm_wire::protocol::{Decodable, HeaderVersion, Request, StrBytes};
use klamm_wire::request::{self, LENGTH_PREFIX_BYTES};
use klamm_wire::{ErrorCode, Reader};

use crate::ClientError;
use crate::outbox::{FrameStart, Outbox};

const MAX_REPLY_BYTES: usize = 256 << 20;
/// The length prefix and the correlation id.
const REPLY_HEAD_BYTES: usize = LENGTH_PREFIX_BYTES + size_of::<i32>();
/// After moving this much, a connection lets the shard's other tasks take a turn.
const STEP_BYTES: usize = 256 << 10;
const MIN_READ_BYTES: usize = 1 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub client_id: &'static str,
    /// The longest wait for a connection or for a reply.
    pub timeout: Duration,
}

pub struct Connection {
    socket: Socket,
    address: String,
    options: Options,
    /// Each API that the broker serves, with its lowest and highest version.
    served: Vec<(i16, i16, i16)>,
    pub(crate) outbox: Outbox,
    next_correlation_id: i32,
    awaited: VecDeque<Awaited>,
    incoming: BytesMut,
    /// The room to offer a read before a reply's length is known.
    usual_read_bytes: usize,
}

struct Awaited {
    correlation_id: i32,
    version: i16,
    has_tags: bool,
}

/// The body of a response. It shares the connection's buffer, which is reused once it is dropped.
pub struct Reply {
    pub(crate) body: Bytes,
    pub(crate) version: i16,
}

impl Reply {
    pub fn decode<R: Decodable>(self) -> Result<R, ClientError> {
        Ok(request::decode(self.body, self.version)?)
    }
}

impl Connection {
    /// Connects to `host:port` and learns which versions the broker serves.
    pub async fn open(address: &str, options: Options) -> Result<Self, ClientError> {
        let socket = time::timeout(options.timeout, connect(address))
            .await
            .unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into()))
            .map_err(|cause| ClientError::Unreachable { address: address.into(), cause })?;
        let mut connection = Self {
            socket,
            address: address.into(),
            options,
            // Every broker answers version 0, so the first question needs no second try.
            served: vec![(ApiVersionsRequest::KEY, 0, 0)],
            outbox: Outbox::default(),
            next_correlation_id: 0,
            awaited: VecDeque::new(),
            incoming: BytesMut::new(),
            usual_read_bytes: MIN_READ_BYTES,
        };
        let response = match connection.call(&ApiVersionsRequest::default()).await {
            Err(ClientError::Disconnected { cause, .. }) => Err(connection.not_kafka(cause)),
            other => other,
        }?;
        if let Some(code) = ErrorCode::try_from_code(response.error_code) {
            return Err(connection.not_kafka(format!("ApiVersions got {code}")));
        }
        let served = response.api_keys.iter();
        connection.served.extend(served.map(|api| (api.api_key, api.min_version, api.max_version)));
        Ok(connection)
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// Allows each reply this much more time, for requests that ask the broker to wait.
    pub(crate) fn extend_timeout(&mut self, wait: Duration) {
        self.options.timeout += wait;
    }

    /// The highest version of `R` that both sides know.
    pub fn version<R: Request>(&self) -> Result<i16, ClientError> {
        let served = self.served.iter().find(|(key, ..)| *key == R::KEY);
        served
            .filter(|&&(_, min, max)| min <= R::VERSIONS.max && R::VERSIONS.min <= max)
            .map(|&(_, _, max)| max.min(R::VERSIONS.max))
            .ok_or_else(|| ClientError::Unsupported {
                address: self.address.clone(),
                api: api::<R>(),
            })
    }

    /// Sends `request` and waits for its reply, with nothing else in flight. After a failure, or
    /// if this future is dropped, the connection is of no further use.
    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response, ClientError> {
        self.queue(request)?;
        let limit = self.options.timeout;
        let exchange = poll_fn(|context| {
            ready!(self.poll_flush(context))?;
            self.poll_reply(context)
        });
        let reply = time::timeout(limit, exchange).await;
        reply
            .ok_or_else(|| ClientError::TimedOut { address: self.address.clone(), limit })??
            .decode()
    }

    /// Waits until the broker has handled all that was sent with `acks=0`.
    pub async fn barrier(&mut self) -> Result<(), ClientError> {
        self.call(&ApiVersionsRequest::default()).await.map(drop)
    }

    /// Adds `request` to what [`Self::poll_flush`] sends.
    pub fn queue<R: Request>(&mut self, request: &R) -> Result<(), ClientError> {
        let version = self.version::<R>()?;
        let start = self.begin_request::<R>(version);
        if let Err(cause) = request.encode(&mut self.outbox.fields, version) {
            self.outbox.cancel_frame(start);
            return Err(ClientError::Encode { api: api::<R>(), cause: cause.to_string() });
        }
        self.outbox.end_frame(start);
        self.await_reply::<R>(version);
        Ok(())
    }

    /// The bytes that are queued and not yet with the kernel.
    pub fn unsent_bytes(&self) -> usize {
        self.outbox.len_bytes()
    }

    /// Ready once the kernel has taken everything that is queued.
    pub fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<Result<(), ClientError>> {
        let parts = self.outbox.parts();
        if parts.is_empty() {
            return Poll::Ready(Ok(()));
        }
        let sent = ready!(pin!(self.socket.send(parts, false)).poll(context));
        sent.map_err(|cause| self.disconnected(cause))?;
        if self.outbox.parts().is_empty() {
            return Poll::Ready(Ok(()));
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }

    /// The reply to the oldest request in flight. With none in flight it only reports a failure.
    pub fn poll_reply(&mut self, context: &mut Context<'_>) -> Poll<Result<Reply, ClientError>> {
        let mut read_bytes = 0;
        loop {
            let frame_bytes = self.frame_bytes()?;
            let missing_bytes = frame_bytes.saturating_sub(self.incoming.len());
            if missing_bytes == 0 {
                return Poll::Ready(self.take_reply(frame_bytes));
            }
            if read_bytes >= STEP_BYTES {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            ready!(pin!(self.socket.readable()).poll(context));
            self.incoming.reserve(missing_bytes.max(self.usual_read_bytes));
            match self.socket.try_read_at_most(&mut self.incoming, STEP_BYTES) {
                Ok(Some(0)) => Err(self.disconnected(io::Error::other("the peer closed it")))?,
                Ok(count) => read_bytes += count.unwrap_or(0),
                Err(cause) => Err(self.disconnected(cause))?,
            }
        }
    }

    pub(crate) fn begin_request<R: Request>(&mut self, version: i16) -> FrameStart {
        self.next_correlation_id = self.next_correlation_id.wrapping_add(1);
        let start = self.outbox.begin_frame();
        let fields = &mut self.outbox.fields;
        fields.put_i16(R::KEY);
        fields.put_i16(version);
        fields.put_i32(self.next_correlation_id);
        fields.put_i16(self.options.client_id.len() as i16);
        fields.put_slice(self.options.client_id.as_bytes());
        if R::header_version(version) >= 2 {
            fields.put_u8(0);
        }
        start
    }

    pub(crate) fn await_reply<R: Request>(&mut self, version: i16) {
        let has_tags = R::Response::header_version(version) >= 1;
        let correlation_id = self.next_correlation_id;
        self.awaited.push_back(Awaited { correlation_id, version, has_tags });
    }

    /// The size of the next frame with its prefix, or of its head until that has arrived.
    fn frame_bytes(&self) -> Result<usize, ClientError> {
        let Some(mut head) = self.incoming.get(..REPLY_HEAD_BYTES) else {
            return Ok(REPLY_HEAD_BYTES);
        };
        let frame_bytes = LENGTH_PREFIX_BYTES + head.get_u32() as usize;
        if self.awaited.front().map(|awaited| awaited.correlation_id) != Some(head.get_i32()) {
            return Err(self.not_kafka("its reply belongs to no request"));
        }
        if !(REPLY_HEAD_BYTES..=MAX_REPLY_BYTES).contains(&frame_bytes) {
            return Err(self.not_kafka(format!("its reply claims to have {frame_bytes} bytes")));
        }
        Ok(frame_bytes)
    }

    fn take_reply(&mut self, frame_bytes: usize) -> Result<Reply, ClientError> {
        let awaited = self.awaited.pop_front().expect("`frame_bytes` has matched it to the frame");
        self.usual_read_bytes = (2 * frame_bytes).clamp(MIN_READ_BYTES, STEP_BYTES);
        let mut frame = self.incoming.split_to(frame_bytes);
        frame.advance(REPLY_HEAD_BYTES);
        let mut reader = Reader::new(frame.freeze(), awaited.has_tags);
        reader.skip_tagged_fields()?;
        Ok(Reply { body: reader.into_rest(), version: awaited.version })
    }

    fn disconnected(&self, cause: io::Error) -> ClientError {
        ClientError::Disconnected { address: self.address.clone(), cause }
    }

    fn not_kafka(&self, cause: impl ToString) -> ClientError {
        ClientError::NotKafka { address: self.address.clone(), cause: cause.to_string() }
    }
}

pub(crate) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

fn api<R: Request>() -> ApiKey {
    ApiKey::try_from(R::KEY).expect("every request type has a key")
}

/// Tries each of the host's addresses in turn.
async fn connect(address: &str) -> io::Result<Socket> {
    if let Ok(numeric) = address.parse::<SocketAddr>() {
        return Socket::connect(numeric).await;
    }
    let name = address.to_owned();
    let mut failure = io::Error::other("the name has no address");
    for resolved in fs::off_shard(move || name.to_socket_addrs()).await? {
        match Socket::connect(resolved).await {
            Ok(socket) => return Ok(socket),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}
