//! Zstandard, with any number of frames, which need not state their size.

use std::io::{self, Cursor};

use zstd::bulk::Compressor;
use zstd::zstd_safe::{self, DCtx, DParameter, InBuffer, OutBuffer, ResetDirective};

use super::output::{Failure, Output, STEP_BYTES, corrupt};

/// 128 MiB: what level 22 asks for, and the most that consumers accept. The window's pages are
/// touched only as output passes through them, so the limit on output also bounds its cost.
const MAX_WINDOW_LOG: u32 = 27;

#[derive(Default)]
pub struct Decoder(Option<DCtx<'static>>);

impl Decoder {
    pub fn decompress(&mut self, body: &[u8], output: &mut Output) -> Result<(), Failure> {
        let failed = |code| corrupt(zstd_safe::get_error_name(code));
        let context = self.0.get_or_insert_with(DCtx::create);
        context.reset(ResetDirective::SessionOnly).map_err(failed)?;
        context.set_parameter(DParameter::WindowLogMax(MAX_WINDOW_LOG)).map_err(failed)?;
        let mut input = InBuffer::around(body);
        let mut frame_ended = true;
        loop {
            if frame_ended && asks_too_large_a_window(&body[input.pos()..]) {
                return Err(corrupt("the frame asks for a window larger than 128 MiB"));
            }
            let mut room = OutBuffer::around(output.room(STEP_BYTES));
            frame_ended = context.decompress_stream(&mut room, &mut input).map_err(failed)? == 0;
            let (written_bytes, room_bytes) = (room.pos(), room.capacity());
            output.commit(written_bytes)?;
            if input.pos() == body.len() {
                if frame_ended {
                    return Ok(());
                }
                if written_bytes < room_bytes {
                    return Err(corrupt("the frame is cut short"));
                }
            }
        }
    }

    pub fn allocated_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, DCtx::sizeof)
    }
}

/// The library skips its own check when a frame's stated size fits the output. A consumer that reads
/// in small steps does not, and could never get past such a batch.
fn asks_too_large_a_window(frame: &[u8]) -> bool {
    const SINGLE_SEGMENT: u8 = 0x20;
    const MAX_WINDOW_DESCRIPTOR: u8 = (MAX_WINDOW_LOG as u8 - 10) << 3;
    matches!(
        frame.strip_prefix(&zstd_safe::MAGICNUMBER.to_le_bytes()),
        Some(&[flags, window, ..]) if flags & SINGLE_SEGMENT == 0 && window > MAX_WINDOW_DESCRIPTOR
    )
}

#[derive(Default)]
pub struct Encoder(Option<Compressor<'static>>);

impl Encoder {
    pub fn compress(&mut self, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        out.reserve(zstd_safe::compress_bound(plain.len()));
        let start = out.len() as u64;
        let mut end = Cursor::new(out);
        end.set_position(start);
        self.0.get_or_insert_default().compress_to_buffer(plain, &mut end).map(drop)
    }
}
