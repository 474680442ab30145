//! Bytes on their way to a socket. Small fields share one buffer; large batches stay where they are.

use std::collections::VecDeque;

use bytes::{BufMut, Bytes, BytesMut};
use klamm_wire::request::LENGTH_PREFIX_BYTES;

#[derive(Default)]
pub struct Outbox {
    pub fields: BytesMut,
    /// Batches, each with the position in `fields` where it belongs.
    attached: Vec<(usize, Bytes)>,
    attached_bytes: usize,
    parts: VecDeque<Bytes>,
}

/// Where a frame began.
#[derive(Clone, Copy)]
pub struct FrameStart {
    position: usize,
    attached_bytes: usize,
}

impl Outbox {
    pub fn begin_frame(&mut self) -> FrameStart {
        let start = FrameStart { position: self.fields.len(), attached_bytes: self.attached_bytes };
        self.fields.put_i32(0);
        start
    }

    pub fn attach(&mut self, bytes: Bytes) {
        self.attached_bytes += bytes.len();
        self.attached.push((self.fields.len(), bytes));
    }

    pub fn end_frame(&mut self, start: FrameStart) {
        let (prefix, fields) = self.fields[start.position..].split_at_mut(LENGTH_PREFIX_BYTES);
        let length = fields.len() + self.attached_bytes - start.attached_bytes;
        prefix.copy_from_slice(&(length as i32).to_be_bytes());
    }

    /// Takes back a frame that has nothing attached.
    pub fn cancel_frame(&mut self, start: FrameStart) {
        self.fields.truncate(start.position);
    }

    pub fn len_bytes(&self) -> usize {
        self.fields.len() + self.attached_bytes + self.parts.iter().map(Bytes::len).sum::<usize>()
    }

    /// Everything that is still to be sent, in order.
    pub fn parts(&mut self) -> &mut VecDeque<Bytes> {
        let mut taken = 0;
        for (position, bytes) in self.attached.drain(..) {
            self.parts.push_back(self.fields.split_to(position - taken).freeze());
            self.parts.push_back(bytes);
            taken = position;
        }
        self.attached_bytes = 0;
        if !self.fields.is_empty() {
            self.parts.push_back(self.fields.split().freeze());
        }
        &mut self.parts
    }
}
