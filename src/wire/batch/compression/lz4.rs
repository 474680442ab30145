//! One LZ4 frame of independent blocks, the only kind that Java consumers can read.
//!
//! The frame is read here, and only its blocks by lz4_flex. That crate's frame reader accepts other
//! kinds, copies all output, and zeroes a whole block, up to 4 MiB, however small the batch.

use std::io::{self, Write};

use bytes::Buf;
use lz4_flex::block::{DecompressError, decompress_into};
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use twox_hash::XxHash32;

use super::output::{Failure, Output, corrupt};

const MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];
/// Version 1 with independent blocks.
const REQUIRED_FLAGS: u8 = 0x60;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
/// Set in the length of a block that is not compressed.
const STORED: u32 = 1 << 31;
/// At best, one byte stands for 255.
const MAX_EXPANSION: usize = 255;

struct Descriptor {
    flags: u8,
    max_block_bytes: usize,
    content_bytes: Option<u64>,
}

pub fn decompress(body: &[u8], output: &mut Output) -> Result<(), Failure> {
    let mut rest = body.strip_prefix(&MAGIC).ok_or_else(|| corrupt("it is not an LZ4 frame"))?;
    let frame = take_descriptor(&mut rest)?;
    loop {
        let length = rest.try_get_u32_le().map_err(corrupt)?;
        let block_bytes = (length & !STORED) as usize;
        if length == 0 {
            break;
        }
        // Java takes an empty stored block for the end of the frame, and other readers do not.
        if !(1..=frame.max_block_bytes).contains(&block_bytes) {
            return Err(corrupt("a block is empty or larger than the frame allows"));
        }
        let block = rest.split_off(..block_bytes).ok_or_else(|| corrupt("a block is cut short"))?;
        if frame.flags & BLOCK_CHECKSUMS != 0 {
            take_checksum(&mut rest, block)?;
        }
        if length & STORED == 0 {
            decompress_block(block, frame.max_block_bytes, output)?;
        } else {
            output.check_fits(block_bytes)?;
            output.room(block_bytes).copy_from_slice(block);
            output.commit(block_bytes)?;
        }
    }
    if frame.flags & CONTENT_CHECKSUM != 0 {
        take_checksum(&mut rest, output.filled())?;
    }
    if frame.content_bytes.is_some_and(|claimed| claimed != output.filled().len() as u64) {
        return Err(corrupt("the frame's content size is wrong"));
    }
    if rest.is_empty() { Ok(()) } else { Err(corrupt("bytes follow the frame")) }
}

fn take_descriptor(rest: &mut &[u8]) -> Result<Descriptor, Failure> {
    let start = *rest;
    let flags = rest.try_get_u8().map_err(corrupt)?;
    if flags & !(BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM) != REQUIRED_FLAGS {
        return Err(corrupt("the frame must be of version 1, with independent blocks"));
    }
    let max_block_bytes = match rest.try_get_u8().map_err(corrupt)? {
        0x40 => 64 << 10,
        0x50 => 256 << 10,
        0x60 => 1 << 20,
        0x70 => 4 << 20,
        _ => return Err(corrupt("the frame's block size is unknown")),
    };
    let content_bytes = (flags & CONTENT_SIZE != 0).then(|| rest.try_get_u64_le());
    let content_bytes = content_bytes.transpose().map_err(corrupt)?;
    let hash = XxHash32::oneshot(0, &start[..start.len() - rest.len()]);
    if rest.try_get_u8().map_err(corrupt)? != (hash >> 8) as u8 {
        return Err(corrupt("the frame's header checksum is wrong"));
    }
    Ok(Descriptor { flags, max_block_bytes, content_bytes })
}

fn take_checksum(rest: &mut &[u8], covered: &[u8]) -> Result<(), Failure> {
    let stored = rest.try_get_u32_le().map_err(corrupt)?;
    if stored == XxHash32::oneshot(0, covered) {
        Ok(())
    } else {
        Err(corrupt("a checksum is wrong"))
    }
}

fn decompress_block(block: &[u8], max_bytes: usize, output: &mut Output) -> Result<(), Failure> {
    let wanted_bytes = max_bytes.min(block.len() * MAX_EXPANSION);
    let room = output.room(wanted_bytes);
    match decompress_into(block, room) {
        Ok(written_bytes) => output.commit(written_bytes),
        Err(DecompressError::OutputTooSmall { .. }) if room.len() < wanted_bytes => {
            Err(Failure::TooLarge)
        }
        Err(cause) => Err(corrupt(cause)),
    }
}

pub fn compress(plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let frame = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Independent);
    let mut encoder = FrameEncoder::with_frame_info(frame, out);
    encoder.write_all(plain)?;
    Ok(encoder.try_finish()?)
}
