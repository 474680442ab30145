//! Sends replies in the order of their requests.

use std::collections::VecDeque;
use std::future::{pending, poll_fn};
use std::io;
use std::pin::pin;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::{Either, select};
use futures::{FutureExt, poll};
use klamm_runtime::net::{SEND_STEP_BYTES, Socket};
use klamm_runtime::time::timeout;
use klamm_runtime::{Reservation, yield_now};
use klamm_storage::{DiskFile, Piece};

use super::Disconnect;
use crate::api::{PendingReply, Reply};
use crate::shard::Shard;

/// librdkafka sends one request for each partition, and all of them should share one commit.
const MAX_OVERLAPPING_REQUESTS: usize = 1024;
/// With this much unsent, the connection's requests are not read either.
const MAX_UNSENT_BYTES: usize = 64 << 10;
/// After this long the page cache may have dropped a reply's pages, and sendfile would block.
const SURELY_CACHED: Duration = Duration::from_secs(1);

pub struct Replies<'a> {
    shard: &'a Shard,
    socket: &'a Socket,
    pending: VecDeque<PendingReply>,
    unsent: VecDeque<Bytes>,
    /// What was added to `unsent` since it was last empty.
    unsent_memory: Reservation,
    /// A request failed. The connection ends once the replies before it have left.
    failure: Option<Disconnect>,
    /// A reply was lost or cut off, so no later one may follow it.
    broken: bool,
}

impl<'a> Replies<'a> {
    pub fn new(shard: &'a Shard, socket: &'a Socket) -> Self {
        let (pending, unsent) = Default::default();
        let unsent_memory = shard.memory.replies.overdraw(0);
        Self { shard, socket, pending, unsent, unsent_memory, failure: None, broken: false }
    }

    /// Awaits `future`, and meanwhile sends the replies that become ready.
    pub async fn while_sending<T>(
        &mut self,
        future: impl Future<Output = T>,
    ) -> Result<T, Disconnect> {
        let sending = async {
            match self.flush().await {
                Ok(()) => pending().await,
                Err(reason) => reason,
            }
        };
        match select(pin!(future), pin!(sending)).await {
            Either::Left((output, _)) => Ok(output),
            Either::Right((reason, _)) => Err(reason),
        }
    }

    pub async fn push(&mut self, reply: PendingReply) -> Result<(), Disconnect> {
        self.pending.push_back(reply);
        let is_backed_up = self.unsent_memory.amount() > MAX_UNSENT_BYTES;
        if is_backed_up || self.pending.len() > MAX_OVERLAPPING_REQUESTS {
            self.flush_down_to(MAX_OVERLAPPING_REQUESTS).await?;
        }
        Ok(())
    }

    /// Waits for every pending reply and sends it. Dropping this loses nothing.
    pub async fn flush(&mut self) -> Result<(), Disconnect> {
        self.flush_down_to(0).await
    }

    async fn flush_down_to(&mut self, count: usize) -> Result<(), Disconnect> {
        loop {
            // The replies of one commit leave in one call.
            while let Poll::Ready(reply) = poll!(next_reply(&mut self.pending, &self.failure)) {
                self.queue(reply);
            }
            if !self.unsent.is_empty() {
                // Requests give their memory back even while the client does not read.
                let limit = self.shard.node.config.socket_stall_timeout;
                let send = timeout(limit, self.socket.send(&mut self.unsent, false));
                let next = next_reply(&mut self.pending, &self.failure);
                let outcome = match select(pin!(send), next).await {
                    Either::Left((sent, _)) => Either::Left(sent),
                    Either::Right((reply, _)) => Either::Right(reply),
                };
                match outcome {
                    Either::Left(Some(sent)) => self.after_send(sent.map_err(Into::into)).await?,
                    Either::Left(None) => self.after_send(Err(Disconnect::StalledReply)).await?,
                    Either::Right(reply) => self.queue(reply),
                }
            } else if let Some(reason) = self.failure.take() {
                self.broken = true;
                return Err(reason);
            } else if self.pending.len() > count {
                let reply = next_reply(&mut self.pending, &self.failure).await;
                self.queue(reply);
            } else {
                return Ok(());
            }
        }
    }

    fn queue(&mut self, reply: Result<Option<Bytes>, Disconnect>) {
        match reply {
            Ok(None) => {}
            Ok(Some(bytes)) => {
                self.unsent_memory.grow(bytes.len());
                self.unsent.push_back(bytes);
            }
            Err(reason) => self.failure = Some(reason),
        }
    }

    async fn after_send(&mut self, sent: Result<(), Disconnect>) -> Result<(), Disconnect> {
        sent.inspect_err(|_| self.broken = true)?;
        if self.unsent.is_empty() {
            self.unsent_memory.release();
        } else {
            yield_now().await;
        }
        Ok(())
    }

    /// Sends what can still be sent. Appends hold their memory until they are committed, so even a
    /// broken connection waits for them.
    pub async fn finish(mut self) -> Result<(), Disconnect> {
        let result = if self.broken { Ok(()) } else { self.flush().await };
        for reply in self.pending {
            let _ = reply.await;
        }
        result
    }

    /// Sends a reply when none is pending.
    pub async fn send(&mut self, reply: Reply) -> Result<(), Disconnect> {
        let in_memory = reply.pieces.iter().map(|piece| match piece {
            Piece::Memory(bytes) => bytes.len(),
            Piece::File { .. } => 0,
        });
        let _memory = self.shard.memory.replies.overdraw(in_memory.sum());
        let checked = Instant::now();
        for piece in reply.pieces {
            match piece {
                Piece::Memory(bytes) => self.unsent.push_back(bytes),
                Piece::File { file, position, len } => {
                    self.send_unsent(true).await?;
                    let sent = self.send_file(&*file, position, len, checked).await;
                    sent.inspect_err(|_| self.broken = true)?;
                }
            }
        }
        self.send_unsent(false).await
    }

    async fn send_unsent(&mut self, more: bool) -> Result<(), Disconnect> {
        while !self.unsent.is_empty() {
            let send = self.socket.send(&mut self.unsent, more);
            let sent = patiently(self.shard, send).await;
            self.after_send(sent).await?;
        }
        Ok(())
    }

    async fn send_file(
        &self,
        file: &dyn DiskFile,
        mut position: u64,
        len: usize,
        checked: Instant,
    ) -> Result<(), Disconnect> {
        let descriptor = file.descriptor().ok_or(io::Error::from(io::ErrorKind::Unsupported))?;
        let end = position + len as u64;
        while position < end {
            patiently(self.shard, self.socket.writable().map(Ok)).await?;
            let step = SEND_STEP_BYTES.min((end - position) as usize);
            if checked.elapsed() > SURELY_CACHED {
                file.read_at(position, step).await?;
            }
            position += self.socket.try_send_file(descriptor, position, step)? as u64;
            yield_now().await;
        }
        Ok(())
    }
}

/// Takes the oldest reply once it is ready. None follows a failure.
fn next_reply<'a>(
    pending: &'a mut VecDeque<PendingReply>,
    failure: &Option<Disconnect>,
) -> impl Future<Output = Result<Option<Bytes>, Disconnect>> + Unpin + use<'a> {
    let has_failed = failure.is_some();
    poll_fn(move |context| {
        let Some(oldest) = pending.front_mut().filter(|_| !has_failed) else {
            return Poll::Pending;
        };
        let reply = ready!(oldest.as_mut().poll(context));
        pending.pop_front();
        Poll::Ready(reply)
    })
}

/// A consumer may leave a reply unread while it works, so a stall ends the connection early only
/// when others need its memory.
async fn patiently<T>(
    shard: &Shard,
    send: impl Future<Output = io::Result<T>>,
) -> Result<T, Disconnect> {
    let config = &shard.node.config;
    let mut send = pin!(send);
    let mut waited = Duration::ZERO;
    while waited < config.connections_max_idle {
        match timeout(config.socket_stall_timeout, &mut send).await {
            Some(result) => return Ok(result?),
            None if shard.memory.replies.is_overdrawn() => {
                return Err(Disconnect::StalledReply);
            }
            None => waited += config.socket_stall_timeout,
        }
    }
    Err(Disconnect::Idle)
}
