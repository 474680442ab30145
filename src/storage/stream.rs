//! An append-only file whose newest bytes are in memory, laid out as the file will be. The same
//! memory feeds the journal, the direct write and fetches from the tail.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use klamm_runtime::{BLOCK_BYTES, BlockBuffer, Budget, Reservation};
use serde::{Deserialize, Serialize};

pub const BLOCK: u64 = BLOCK_BYTES as u64;
const MAX_CHUNK_BYTES: usize = 256 << 10;

pub fn align_down(position: u64) -> u64 {
    position - position % BLOCK
}

struct Chunk {
    start: u64,
    buffer: BlockBuffer,
    _counted: Reservation,
}

impl Chunk {
    fn new(start: u64, bytes: usize, memory: &Budget) -> Self {
        let buffer = BlockBuffer::with_capacity(bytes);
        Self { start, _counted: memory.overdraw(buffer.capacity()), buffer }
    }

    fn end(&self) -> u64 {
        self.start + self.buffer.len() as u64
    }
}

#[derive(Default)]
pub struct Stream {
    /// Adjacent, each starting on a block's edge. They reach from `written` or before to `len`.
    chunks: VecDeque<Chunk>,
    len: u64,
    /// The file holds this much. It is whole blocks until the stream is finished.
    written: u64,
    /// The file is complete and has its exact length.
    finished: bool,
    /// Memory that eviction could not free, since it shares a chunk with the backlog.
    pinned_bytes: u64,
}

/// A stream in a checkpoint.
#[derive(Serialize, Deserialize)]
pub struct StreamRecord {
    written: u64,
    carried: Bytes,
    finished: bool,
}

/// How much of a stream a checkpoint leaves to the file.
#[derive(Clone, Copy)]
pub enum InFile {
    WhatIsWritten,
    WholeBlocks,
    Everything,
}

impl Stream {
    pub fn restore(record: StreamRecord, memory: &Budget) -> Self {
        let StreamRecord { written, carried, finished } = record;
        let mut stream = Self { len: written, written, finished, ..Self::default() };
        stream.append(&carried, memory);
        stream
    }

    pub fn record(&self, in_file: InFile) -> StreamRecord {
        let (written, finished) = match in_file {
            InFile::WhatIsWritten => (self.written, self.finished),
            InFile::WholeBlocks => (align_down(self.len), false),
            InFile::Everything => (self.len, true),
        };
        StreamRecord { written, carried: self.copy(written..self.len).into(), finished }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// Whole blocks that wait to be written.
    pub fn backlog_bytes(&self) -> u64 {
        align_down(self.len).saturating_sub(self.written)
    }

    /// What writing the backlog would free besides the backlog itself.
    pub fn pinned_bytes(&self) -> u64 {
        self.pinned_bytes
    }

    pub fn memory_start(&self) -> u64 {
        self.chunks.front().map_or(self.len, |chunk| chunk.start)
    }

    pub fn append(&mut self, mut bytes: &[u8], memory: &Budget) {
        while !bytes.is_empty() {
            if self.chunks.back().is_none_or(|chunk| chunk.buffer.room() == 0) {
                // Chunks grow with the backlog, so that a quiet partition holds one block.
                let wanted =
                    bytes.len().max(self.backlog_bytes() as usize / 2).min(MAX_CHUNK_BYTES);
                self.chunks.push_back(Chunk::new(self.len, 1 << wanted.ilog2(), memory));
            }
            let buffer = &mut self.chunks.back_mut().expect("pushed above").buffer;
            let (now, later) = bytes.split_at(bytes.len().min(buffer.room()));
            buffer.append(now);
            self.len += now.len() as u64;
            bytes = later;
        }
    }

    /// Takes the file's word for everything before `position`, which is on a block's edge.
    pub fn skip_to(&mut self, position: u64) {
        *self = Self { len: position, written: position, ..Self::default() };
    }

    fn overlaps(&self, range: Range<u64>) -> impl Iterator<Item = (&BlockBuffer, Range<usize>)> {
        assert!(range.is_empty() || self.memory_start() <= range.start && range.end <= self.len);
        let first = self.chunks.partition_point(|chunk| chunk.end() <= range.start);
        self.chunks.range(first..).map_while(move |chunk| {
            let (start, end) = (range.start.max(chunk.start), range.end.min(chunk.end()));
            let within = || (start - chunk.start) as usize..(end - chunk.start) as usize;
            (start < end).then(|| (&chunk.buffer, within()))
        })
    }

    pub fn slices(&self, range: Range<u64>) -> impl Iterator<Item = &[u8]> {
        self.overlaps(range).map(|(buffer, within)| &buffer[within])
    }

    pub fn views(&self, range: Range<u64>) -> impl Iterator<Item = Bytes> {
        self.overlaps(range).map(|(buffer, within)| buffer.view(within))
    }

    fn copy(&self, range: Range<u64>) -> Vec<u8> {
        self.slices(range).collect::<Vec<_>>().concat()
    }

    /// The blocks from `written` to `end`. A partial last block is padded with zeros.
    pub fn blocks_to_write(&self, end: u64) -> Vec<Bytes> {
        let mut blocks: Vec<_> = self.views(self.written..align_down(end)).collect();
        if !end.is_multiple_of(BLOCK) {
            blocks.push(BlockBuffer::padded(&self.copy(align_down(end)..end)));
        }
        blocks
    }

    pub fn mark_written(&mut self, end: u64, finished: bool) {
        (self.written, self.finished, self.pinned_bytes) = (end, finished, 0);
    }

    /// Frees the memory before `position`, as far as the file has those bytes.
    pub fn evict_before(&mut self, position: u64, memory: &Budget) {
        let position = position.min(self.written);
        while self.chunks.pop_front_if(|chunk| chunk.end() <= position).is_some() {}
        let partial = align_down(self.len)..self.len;
        let oversized = |chunk: &Chunk| chunk.buffer.capacity() > BLOCK_BYTES;
        if position >= partial.start && self.chunks.front().is_some_and(oversized) {
            let mut small = Chunk::new(partial.start, BLOCK_BYTES, memory);
            small.buffer.append(&self.copy(partial));
            self.chunks = [small].into();
        }
        if position == self.written && self.backlog_bytes() > 0 {
            let room = self.chunks.back().map_or(0, |chunk| chunk.buffer.room());
            self.pinned_bytes = position - self.memory_start() + align_down(room as u64);
        }
    }
}
