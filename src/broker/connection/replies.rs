//! Sends replies in the order of their requests.

use std::collections::VecDeque;
use std::future::pending;
use std::io;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{Either, select};
use futures::poll;
use klamm_runtime::net::Socket;
use klamm_runtime::time::timeout;
use klamm_runtime::yield_now;
use klamm_storage::{DiskFile, Piece};

use super::Disconnect;
use crate::api::{PendingReply, Reply};
use crate::shard::Shard;

/// librdkafka sends one request for each partition, and all of them should share one commit.
const MAX_OVERLAPPING_REQUESTS: usize = 1024;

pub struct Replies<'a> {
    shard: &'a Shard,
    socket: &'a Socket,
    pending: VecDeque<PendingReply>,
    unsent: VecDeque<Bytes>,
    /// A reply was lost or cut off, so no later one may follow it.
    broken: bool,
}

impl<'a> Replies<'a> {
    pub fn new(shard: &'a Shard, socket: &'a Socket) -> Self {
        Self { shard, socket, pending: VecDeque::new(), unsent: VecDeque::new(), broken: false }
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
        self.flush_down_to(MAX_OVERLAPPING_REQUESTS).await
    }

    /// Waits for every pending reply and sends it. Dropping this loses nothing.
    pub async fn flush(&mut self) -> Result<(), Disconnect> {
        self.flush_down_to(0).await?;
        self.send_unsent(false).await
    }

    async fn flush_down_to(&mut self, count: usize) -> Result<(), Disconnect> {
        while self.pending.len() > count {
            // The replies of one commit leave in one call.
            let reply = match poll!(&mut self.pending[0]) {
                Poll::Ready(reply) => reply,
                Poll::Pending => {
                    self.send_unsent(false).await?;
                    (&mut self.pending[0]).await
                }
            };
            self.pending.pop_front();
            match reply {
                Ok(bytes) => self.unsent.extend(bytes),
                Err(reason) => {
                    self.broken = true;
                    self.send_unsent(false).await?;
                    return Err(reason);
                }
            }
            if self.unsent.len() >= MAX_OVERLAPPING_REQUESTS {
                self.send_unsent(false).await?;
            }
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
        let in_memory = reply.iter().map(|piece| match piece {
            Piece::Memory(bytes) => bytes.len(),
            Piece::File { .. } => 0,
        });
        let _memory = self.shard.memory.replies.overdraw(in_memory.sum());
        for piece in reply {
            match piece {
                Piece::Memory(bytes) => self.unsent.push_back(bytes),
                Piece::File { file, position, len } => {
                    self.send_unsent(true).await?;
                    let sent = self.send_file(&*file, position, len).await;
                    sent.inspect_err(|_| self.broken = true)?;
                }
            }
        }
        self.send_unsent(false).await
    }

    async fn send_unsent(&mut self, more: bool) -> Result<(), Disconnect> {
        while !self.unsent.is_empty() {
            let send = self.socket.send(&mut self.unsent, more);
            let sent = patiently(self.shard, !self.pending.is_empty(), send).await;
            sent.inspect_err(|_| self.broken = true)?;
            if !self.unsent.is_empty() {
                yield_now().await;
            }
        }
        Ok(())
    }

    async fn send_file(
        &self,
        file: &dyn DiskFile,
        mut position: u64,
        len: usize,
    ) -> Result<(), Disconnect> {
        let descriptor = file.descriptor().ok_or(io::Error::from(io::ErrorKind::Unsupported))?;
        let end = position + len as u64;
        while position < end {
            let send = self.socket.send_file(descriptor, position, (end - position) as usize);
            position += patiently(self.shard, false, send).await? as u64;
            yield_now().await;
        }
        Ok(())
    }
}

/// A consumer may leave a reply unread while it works, so a stall ends the connection early only
/// when others need its memory.
async fn patiently<T>(
    shard: &Shard,
    holds_requests: bool,
    send: impl Future<Output = io::Result<T>>,
) -> Result<T, Disconnect> {
    let config = &shard.node.config;
    let mut send = pin!(send);
    let mut waited = Duration::ZERO;
    while waited < config.connections_max_idle {
        match timeout(config.socket_stall_timeout, &mut send).await {
            Some(result) => return Ok(result?),
            None if holds_requests || shard.memory.replies.is_overdrawn() => {
                return Err(Disconnect::StalledReply);
            }
            None => waited += config.socket_stall_timeout,
        }
    }
    Err(Disconnect::Idle)
}
