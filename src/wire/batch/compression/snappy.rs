//! Snappy: one raw block from librdkafka, or blocks in xerial's framing from Java.

use std::io;

use bytes::Buf;

use super::output::{Failure, Output, corrupt};

const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The framing's version, and the oldest version that can read it.
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
/// At best, three bytes stand for 64.
const MAX_EXPANSION: usize = 22;

pub fn decompress(body: &[u8], output: &mut Output) -> Result<(), Failure> {
    let Some(mut rest) = body.strip_prefix(XERIAL_MAGIC) else {
        return decompress_block(body, output);
    };
    let mut versions = rest.split_off(..XERIAL_VERSIONS.len()).unwrap_or_default();
    // Java consumers refuse a version below 1.
    if !versions.try_get_i32().is_ok_and(|version| version >= 1) {
        return Err(corrupt("the xerial header is bad"));
    }
    while !rest.is_empty() {
        let block_bytes = rest.try_get_u32().map_err(corrupt)? as usize;
        let block = rest.split_off(..block_bytes).ok_or_else(|| corrupt("a block is cut short"))?;
        decompress_block(block, output)?;
    }
    Ok(())
}

fn decompress_block(block: &[u8], output: &mut Output) -> Result<(), Failure> {
    let plain_bytes = snap::raw::decompress_len(block).map_err(corrupt)?;
    // Otherwise five bytes could have the whole limit allocated and zeroed.
    if plain_bytes / MAX_EXPANSION > block.len() {
        return Err(corrupt("a block claims more bytes than it can hold"));
    }
    output.check_fits(plain_bytes)?;
    let room = output.room(plain_bytes);
    let written_bytes = snap::raw::Decoder::new().decompress(block, room).map_err(corrupt)?;
    output.commit(written_bytes)
}

#[derive(Default)]
pub struct Encoder(Option<Box<snap::raw::Encoder>>);

impl Encoder {
    pub fn compress(&mut self, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let encoder = self.0.get_or_insert_with(|| Box::new(snap::raw::Encoder::new()));
        out.extend_from_slice(XERIAL_MAGIC);
        out.extend_from_slice(&XERIAL_VERSIONS);
        for block in plain.chunks(XERIAL_BLOCK_BYTES) {
            let length_start = out.len();
            let block_start = length_start + size_of::<u32>();
            out.resize(block_start + snap::raw::max_compress_len(block.len()), 0);
            let block_bytes = encoder.compress(block, &mut out[block_start..])?;
            out[length_start..block_start].copy_from_slice(&(block_bytes as u32).to_be_bytes());
            out.truncate(block_start + block_bytes);
        }
        Ok(())
    }
}
