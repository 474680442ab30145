//! The cheapest durable write that a filesystem offers: O_DIRECT, over blocks that already exist.

use std::cell::Cell;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bytes::{Buf, Bytes, BytesMut};
use klamm_runtime::BLOCK_BYTES;
use klamm_runtime::fs::{Access, File};

pub const RING_BYTES: u64 = 256 << 20;
const FILL_STEP_BYTES: usize = 4 << 20;

/// A zero-filled file that is overwritten from start to end, again and again.
pub struct RingFile {
    pub file: File,
    path: PathBuf,
    position: Cell<u64>,
}

impl RingFile {
    pub async fn create(path: PathBuf) -> Result<Self> {
        let zeros = filled_blocks(0, FILL_STEP_BYTES);
        let fill = async {
            let file = File::open(path.clone(), Access::DirectWrite).await?;
            file.write_at(0, vec![zeros; RING_BYTES as usize / FILL_STEP_BYTES]).await?;
            file.flush().await.map(|()| file)
        };
        let file = fill.await.with_context(|| format!("cannot fill {path:?} with O_DIRECT"))?;
        Ok(Self { file, path, position: Cell::new(0) })
    }

    /// The position of the next `bytes`.
    pub fn advance(&self, bytes: usize) -> u64 {
        let fits = self.position.get() + bytes as u64 <= RING_BYTES;
        let position = if fits { self.position.get() } else { 0 };
        self.position.set(position + bytes as u64);
        position
    }

    pub async fn append_durably(&self, blocks: Bytes) -> Result<()> {
        let written = self.file.write_durably_at(self.advance(blocks.len()), blocks).await;
        written.with_context(|| format!("cannot write to {:?}", self.path))
    }
}

/// An empty buffer that a socket can fill and O_DIRECT can write, with room for `bytes` rounded up
/// to whole blocks.
pub fn aligned_buffer(bytes: usize) -> BytesMut {
    let mut buffer = BytesMut::with_capacity(bytes.next_multiple_of(BLOCK_BYTES) + BLOCK_BYTES);
    let skipped_bytes = buffer.as_ptr().align_offset(BLOCK_BYTES);
    buffer.resize(skipped_bytes, 0);
    buffer.advance(skipped_bytes);
    buffer
}

/// Takes what `buffer` holds as whole blocks. The rest of it stays aligned.
pub fn take_blocks(buffer: &mut BytesMut) -> Bytes {
    buffer.resize(buffer.len().next_multiple_of(BLOCK_BYTES), 0);
    buffer.split().freeze()
}

pub fn filled_blocks(value: u8, bytes: usize) -> Bytes {
    let mut buffer = aligned_buffer(bytes);
    buffer.resize(bytes, value);
    take_blocks(&mut buffer)
}
