//! Reads requests, each within the shard's memory budget.

use bytes::{Buf, Bytes, BytesMut};
use klamm_runtime::net::Socket;
use klamm_runtime::time::timeout;
use klamm_runtime::{Budget, Reservation, yield_now};
use klamm_wire::request::LENGTH_PREFIX_BYTES;

use super::{Disconnect, REQUEST_OVERHEAD_BYTES};
use crate::memory::SMALL_FRAME_BYTES;
use crate::shard::Shard;

/// While others wait for its memory, a large request must grow by this much within each timeout.
const MIN_PROGRESS_BYTES: usize = 64 << 10;
/// And it may fall silent for only this fraction of the timeout.
const CONTENDED_PATIENCE_DIVISOR: u32 = 10;
/// A very large request lets other tasks run after each step.
const STEP_BYTES: usize = 2 << 20;

pub struct Frames<'a> {
    pub shard: &'a Shard,
    pub socket: &'a Socket,
}

impl Frames<'_> {
    /// The next frame without its length prefix, and the memory that it holds.
    pub async fn next(&self, unparsed: &mut BytesMut) -> Result<(Bytes, Reservation), Disconnect> {
        let config = &self.shard.node.config;
        while unparsed.is_empty() {
            // A connection between requests holds no buffer.
            *unparsed = BytesMut::new();
            timeout(config.connections_max_idle, self.socket.readable())
                .await
                .ok_or(Disconnect::Idle)?;
            unparsed.reserve(SMALL_FRAME_BYTES);
            if self.socket.try_read(unparsed)? == Some(0) {
                return Err(Disconnect::Left);
            }
        }
        self.fill(unparsed, LENGTH_PREFIX_BYTES).await?;
        let (found, limit) = (unparsed.get_i32(), config.socket_request_max_bytes);
        let len = usize::try_from(found).ok().filter(|&len| len <= limit);
        let len = len.ok_or(Disconnect::FrameSize { found, limit })?;

        // A mere announcement must not take memory from others.
        self.fill(unparsed, len.min(SMALL_FRAME_BYTES - LENGTH_PREFIX_BYTES)).await?;
        let budget = self.shard.memory.for_request(len);
        let memory = budget.reserve(len + REQUEST_OVERHEAD_BYTES).await;
        if unparsed.len() >= len {
            return Ok((unparsed.split_to(len).freeze(), memory));
        }
        let mut frame = BytesMut::with_capacity(len);
        frame.extend_from_slice(&std::mem::take(unparsed));
        self.read_rest(&mut frame, len, budget).await?;
        Ok((frame.freeze(), memory))
    }

    async fn fill(&self, buffer: &mut BytesMut, len: usize) -> Result<(), Disconnect> {
        if buffer.capacity() < len {
            let mut fresh = BytesMut::with_capacity(SMALL_FRAME_BYTES);
            fresh.extend_from_slice(buffer);
            *buffer = fresh;
        }
        while buffer.len() < len {
            self.read(buffer).await?;
        }
        Ok(())
    }

    async fn read_rest(
        &self,
        frame: &mut BytesMut,
        len: usize,
        budget: &Budget,
    ) -> Result<(), Disconnect> {
        while frame.len() < len {
            let (start, goal) = (frame.len(), len.min(frame.len() + MIN_PROGRESS_BYTES));
            let limit = self.shard.node.config.socket_stall_timeout;
            let progress = async {
                while frame.len() < goal {
                    let limit = limit / CONTENDED_PATIENCE_DIVISOR;
                    match timeout(limit, self.read_some(frame)).await {
                        None if budget.has_waiters() => return Err(Disconnect::StalledRequest),
                        read => read.unwrap_or(Ok(()))?,
                    }
                }
                Ok::<_, Disconnect>(())
            };
            match timeout(limit, progress).await {
                Some(result) => result?,
                None if frame.len() > start && !budget.has_waiters() => {}
                None => return Err(Disconnect::StalledRequest),
            }
            if frame.len() / STEP_BYTES > start / STEP_BYTES {
                yield_now().await;
            }
        }
        Ok(())
    }

    async fn read(&self, buffer: &mut BytesMut) -> Result<(), Disconnect> {
        let limit = self.shard.node.config.socket_stall_timeout;
        timeout(limit, self.read_some(buffer)).await.ok_or(Disconnect::StalledRequest)?
    }

    async fn read_some(&self, buffer: &mut BytesMut) -> Result<(), Disconnect> {
        match self.socket.read(buffer).await? {
            0 => Err(Disconnect::Left),
            _ => Ok(()),
        }
    }
}
