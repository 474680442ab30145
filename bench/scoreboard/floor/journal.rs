//! Group commit. Small requests gather while a commit is in flight, and large ones overlap.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::mem::take;
use std::rc::Rc;
use std::task::Poll;

use anyhow::Result;
use bytes::{Bytes, BytesMut};
use futures::StreamExt;
use futures::channel::mpsc::unbounded;
use futures::future::{poll_fn, try_join};
use futures::stream::FuturesOrdered;
use futures::task::AtomicWaker;
use klamm_runtime::BLOCK_BYTES;
use klamm_runtime::net::Socket;

use crate::ring_file::{RingFile, aligned_buffer, take_blocks};

/// A group that has filled this much starts without waiting for the commit before it.
const STAGING_BYTES: usize = 1 << 20;
const MAX_COMMITS_IN_FLIGHT: usize = 8;

/// Replies in the order of their requests.
#[derive(Default)]
struct Replies {
    frames: BytesMut,
    /// Each connection with the size of its run of frames.
    runs: Vec<(Rc<Socket>, usize)>,
}

impl Replies {
    fn push(&mut self, socket: &Rc<Socket>, frame: &[u8]) {
        self.frames.extend_from_slice(frame);
        match self.runs.last_mut() {
            Some((last, bytes)) if Rc::ptr_eq(last, socket) => *bytes += frame.len(),
            _ => self.runs.push((socket.clone(), frame.len())),
        }
    }

    async fn send(self) {
        let mut frames = self.frames.freeze();
        for (socket, bytes) in self.runs {
            // The connection's own task sees the same failure when it reads.
            let _ = send_all(&socket, frames.split_to(bytes)).await;
        }
    }
}

pub async fn send_all(socket: &Socket, frames: Bytes) -> io::Result<()> {
    let mut parts = VecDeque::from([frames]);
    while !parts.is_empty() {
        socket.send(&mut parts, false).await?;
    }
    Ok(())
}

#[derive(Default)]
pub struct Journal {
    /// The open group: its requests, and their replies.
    staging: RefCell<BytesMut>,
    replies: RefCell<Replies>,
    sealed: RefCell<VecDeque<(Bytes, Replies)>>,
    is_committing: Cell<bool>,
    committer: AtomicWaker,
}

impl Journal {
    /// Copies a small request into the open group.
    pub fn add_copy(&self, request: &[u8], socket: &Rc<Socket>, reply: &[u8]) {
        let padded_bytes =
            (self.staging.borrow().len() + request.len()).next_multiple_of(BLOCK_BYTES);
        let is_full = padded_bytes > self.staging.borrow().capacity();
        if is_full {
            self.seal();
            self.staging.replace(aligned_buffer(STAGING_BYTES));
        }
        self.staging.borrow_mut().extend_from_slice(request);
        self.replies.borrow_mut().push(socket, reply);
        if is_full || !self.is_committing.get() {
            self.committer.wake();
        }
    }

    /// Writes a large request from the memory that it was received into.
    pub fn add_blocks(&self, blocks: Bytes, socket: &Rc<Socket>, reply: &[u8]) {
        self.seal();
        let mut replies = Replies::default();
        replies.push(socket, reply);
        self.sealed.borrow_mut().push_back((blocks, replies));
        self.committer.wake();
    }

    fn seal(&self) {
        let mut staging = self.staging.borrow_mut();
        if !staging.is_empty() {
            let replies = take(&mut *self.replies.borrow_mut());
            self.sealed.borrow_mut().push_back((take_blocks(&mut staging), replies));
        }
    }

    /// Ends only if a write fails.
    pub async fn commit_forever(&self, file: RingFile) -> Result<()> {
        let (release, released) = unbounded::<Replies>();
        klamm_runtime::spawn(released.for_each(Replies::send));
        let mut in_flight = FuturesOrdered::new();
        poll_fn(|context| {
            self.committer.register(context.waker());
            loop {
                if in_flight.is_empty() {
                    self.seal();
                }
                while in_flight.len() < MAX_COMMITS_IN_FLIGHT
                    && let Some((blocks, replies)) = self.sealed.borrow_mut().pop_front()
                {
                    let replies = std::future::ready(Ok(replies));
                    in_flight.push_back(try_join(file.append_durably(blocks), replies));
                }
                self.is_committing.set(!in_flight.is_empty());
                match in_flight.poll_next_unpin(context)? {
                    // Another task sends them, after the shard has submitted the next commit.
                    Poll::Ready(Some(((), replies))) => drop(release.unbounded_send(replies)),
                    Poll::Ready(None) | Poll::Pending => return Poll::Pending,
                }
            }
        })
        .await
    }
}
