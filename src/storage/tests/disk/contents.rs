//! One simulated file: what reads see, what is durable, and the changes between the two.

use bytes::Bytes;
use klamm_runtime::BLOCK_BYTES;
use rand::RngExt;
use rand::rngs::SmallRng;

const SECTOR_BYTES: usize = 512;
static ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];

#[derive(Clone)]
pub enum Change {
    Write { first: usize, blocks: Vec<Bytes> },
    Allocate { first: usize, count: usize },
    Grow(usize),
    SetLen(usize),
}

#[derive(Clone, Default)]
pub struct Image {
    pub len: usize,
    /// A hole is `None`.
    blocks: Vec<Option<Bytes>>,
}

impl Image {
    pub fn read(&self, position: usize, len: usize) -> Vec<u8> {
        let end = (position + len).min(self.len);
        let mut bytes = Vec::with_capacity(end.saturating_sub(position));
        let mut at = position;
        while at < end {
            let block = &self.block(at / BLOCK_BYTES)[at % BLOCK_BYTES..];
            bytes.extend_from_slice(&block[..block.len().min(end - at)]);
            at += block.len();
        }
        bytes
    }

    pub fn allocated_bytes(&self) -> usize {
        self.blocks.iter().flatten().count() * BLOCK_BYTES
    }

    /// The disk space that filling these blocks would take.
    pub fn missing_bytes(&self, first: usize, count: usize) -> usize {
        (count - self.blocks.iter().skip(first).take(count).flatten().count()) * BLOCK_BYTES
    }

    fn block(&self, index: usize) -> &[u8] {
        self.blocks.get(index).and_then(Option::as_deref).unwrap_or(&ZEROS)
    }

    fn slots(&mut self, first: usize, count: usize) -> &mut [Option<Bytes>] {
        self.blocks.resize(self.blocks.len().max(first + count), None);
        &mut self.blocks[first..first + count]
    }

    fn edit(&mut self, index: usize, edit: impl FnOnce(&mut [u8])) {
        let mut block = self.block(index).to_vec();
        edit(&mut block);
        self.slots(index, 1)[0] = Some(block.into());
    }

    fn apply(&mut self, change: &Change) {
        match *change {
            Change::Write { first, ref blocks } => {
                for (slot, block) in self.slots(first, blocks.len()).iter_mut().zip(blocks) {
                    *slot = Some(block.clone());
                }
            }
            Change::Allocate { first, count } => {
                for slot in self.slots(first, count) {
                    slot.get_or_insert_with(|| Bytes::from_static(&ZEROS));
                }
            }
            Change::Grow(len) => self.len = self.len.max(len),
            Change::SetLen(len) => {
                self.len = len;
                self.blocks.truncate(len.div_ceil(BLOCK_BYTES));
                if !len.is_multiple_of(BLOCK_BYTES) {
                    self.edit(len / BLOCK_BYTES, |block| block[len % BLOCK_BYTES..].fill(0));
                }
            }
        }
    }

    fn apply_torn(&mut self, first: usize, blocks: &[Bytes], rng: &mut SmallRng) {
        // Sometimes nearly all arrives, so that only a checksum can tell.
        let share = [0.5, 0.97][rng.random_range(0..2)];
        for (index, new) in (first..).zip(blocks) {
            self.edit(index, |block| {
                for (old, new) in block.chunks_mut(SECTOR_BYTES).zip(new.chunks(SECTOR_BYTES)) {
                    if rng.random_bool(share) {
                        old.copy_from_slice(new);
                    }
                }
            });
        }
    }
}

#[derive(Clone, Default)]
pub struct Contents {
    pub visible: Image,
    durable: Image,
    /// With the moment of each.
    unflushed: Vec<(u64, Change)>,
}

impl Contents {
    pub fn change(&mut self, moment: u64, change: Change) {
        self.visible.apply(&change);
        self.unflushed.push((moment, change));
    }

    /// A flush covers only what was done when it began.
    pub fn flush(&mut self, began: u64) {
        for (_, change) in self.unflushed.extract_if(.., |(moment, _)| *moment <= began) {
            self.durable.apply(&change);
        }
    }

    /// After a failed flush the writes are gone, and the next flush succeeds all the same.
    /// Only the page cache still shows what readers were served.
    pub fn lose_writes(&mut self, served_bytes: usize) {
        let cached = self.visible.slots(0, served_bytes.div_ceil(BLOCK_BYTES)).to_vec();
        self.unflushed.retain(|(_, change)| !matches!(change, Change::Write { .. }));
        self.visible = self.durable.clone();
        self.unflushed.iter().for_each(|(_, change)| self.visible.apply(change));
        self.visible.slots(0, cached.len()).clone_from_slice(&cached);
    }

    pub fn is_flushed(&self) -> bool {
        self.unflushed.is_empty()
    }

    pub fn cut_power(&mut self, kept_share: f64, rng: &mut SmallRng) {
        for (_, change) in self.unflushed.drain(..) {
            match change {
                _ if !rng.random_bool(kept_share) => {}
                Change::Write { first, blocks } if rng.random_bool(0.5) => {
                    self.durable.apply_torn(first, &blocks, rng);
                }
                whole => self.durable.apply(&whole),
            }
        }
        self.visible = self.durable.clone();
    }

    pub fn flip(&mut self, position: usize, mask: u8) {
        for image in [&mut self.visible, &mut self.durable] {
            image.edit(position / BLOCK_BYTES, |block| block[position % BLOCK_BYTES] ^= mask);
        }
    }
}
