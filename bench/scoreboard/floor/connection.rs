//! One connection's frames.

use std::net::TcpStream;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::{Buf, Bytes, BytesMut};
use klamm_runtime::net::Socket;
use klamm_runtime::{BLOCK_BYTES, yield_now};
use klamm_wire::messages::ApiKey;
use klamm_wire::request::{LENGTH_PREFIX_BYTES, RequestHead};

use super::journal::{Journal, send_all};
use super::produce::Checker;
use super::topics::Topics;
use crate::ring_file::{aligned_buffer, take_blocks};

/// A frame above this size is received straight into the memory that it is written from.
const SMALL_FRAME_BYTES: usize = 128 << 10;
const MAX_FRAME_BYTES: usize = 100 << 20;

struct Connection {
    socket: Rc<Socket>,
    topics: Arc<Topics>,
    checker: Rc<Checker>,
    journal: Option<Rc<Journal>>,
    incoming: BytesMut,
    /// Replies that wait for no commit.
    outgoing: BytesMut,
}

pub async fn serve(
    stream: TcpStream,
    topics: Arc<Topics>,
    checker: Rc<Checker>,
    journal: Option<Rc<Journal>>,
) -> Result<()> {
    let socket = Rc::new(Socket::new(stream)?);
    let (incoming, outgoing) = Default::default();
    let mut connection = Connection { socket, topics, checker, journal, incoming, outgoing };
    let mut read_bytes = SMALL_FRAME_BYTES;
    loop {
        connection.incoming.reserve(read_bytes);
        if read(&connection.socket, &mut connection.incoming, read_bytes).await? == 0 {
            return Ok(());
        }
        // A large frame is likely to follow another, and what is read of it now must be copied.
        let was_large = connection.handle_frames().await?;
        read_bytes = if was_large { BLOCK_BYTES } else { SMALL_FRAME_BYTES };
        if !connection.outgoing.is_empty() {
            send_all(&connection.socket, connection.outgoing.split().freeze()).await?;
        }
        if was_large {
            // Lets the write start before the next frame is received.
            yield_now().await;
        }
    }
}

async fn read(socket: &Socket, buffer: &mut BytesMut, limit_bytes: usize) -> Result<usize> {
    loop {
        socket.readable().await;
        if let Some(count) = socket.try_read_at_most(buffer, limit_bytes)? {
            return Ok(count);
        }
    }
}

impl Connection {
    /// Returns whether the last frame was a large one.
    async fn handle_frames(&mut self) -> Result<bool> {
        while let Some(mut prefix) = self.incoming.get(..LENGTH_PREFIX_BYTES) {
            let frame_bytes = LENGTH_PREFIX_BYTES + prefix.get_u32() as usize;
            ensure!(frame_bytes <= MAX_FRAME_BYTES, "a frame claims to have {frame_bytes} bytes");
            if frame_bytes <= self.incoming.len() {
                let frame = self.incoming.split_to(frame_bytes).freeze();
                self.handle(frame, None)?;
            } else if frame_bytes > SMALL_FRAME_BYTES {
                let blocks = self.receive_large(frame_bytes).await?;
                self.handle(blocks.slice(..frame_bytes), Some(blocks))?;
                return Ok(true);
            } else {
                break;
            }
        }
        Ok(false)
    }

    async fn receive_large(&mut self, frame_bytes: usize) -> Result<Bytes> {
        let mut frame = aligned_buffer(frame_bytes);
        frame.extend_from_slice(&self.incoming.split());
        while frame.len() < frame_bytes {
            let missing_bytes = frame_bytes - frame.len();
            let count = read(&self.socket, &mut frame, missing_bytes).await?;
            ensure!(count > 0, "the peer closed it in the middle of a frame");
        }
        Ok(take_blocks(&mut frame))
    }

    /// `blocks` is the same frame, if it lies in memory that can be written as it is.
    fn handle(&mut self, frame: Bytes, blocks: Option<Bytes>) -> Result<()> {
        let mut body = frame.slice(LENGTH_PREFIX_BYTES..);
        let head = RequestHead::parse(&mut body)?;
        if head.api_key != ApiKey::Produce as i16 {
            self.outgoing.extend_from_slice(&self.topics.answer(&head, body)?);
            return Ok(());
        }
        let reply = self.checker.check(&head, body, &self.topics)?;
        match (&self.journal, blocks) {
            (None, _) => self.outgoing.extend_from_slice(&reply),
            (Some(journal), None) => journal.add_copy(&frame, &self.socket, &reply),
            (Some(journal), Some(blocks)) => journal.add_blocks(blocks, &self.socket, &reply),
        }
        Ok(())
    }
}
