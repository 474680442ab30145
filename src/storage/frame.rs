//! The changes that a journal commit holds.

use std::ops::Range;

use klamm_wire::batch::{BatchHeader, HEADER_BYTES};
use serde::{Deserialize, Serialize};

use crate::log::LogId;
use crate::stream::align_down;

/// Enough for any [`Frame`]: a directory's name has at most 255 bytes.
pub const MAX_FRAME_BYTES: usize = 320;

#[derive(Serialize, Deserialize)]
pub struct Frame<'a> {
    pub log: LogId,
    /// Counts the log's changes from 1, so that replay skips those in the checkpoint.
    pub version: u64,
    #[serde(borrow)]
    pub change: Change<'a>,
}

#[derive(Serialize, Deserialize)]
pub enum Change<'a> {
    Create {
        name: &'a str,
    },
    /// The batch's header follows the frame, and then the bytes of [`journalled_part`].
    Append {
        placement: Placement,
        body_bytes: usize,
    },
    Delete,
}

/// What was decided about a batch, so that replay needs neither the settings nor a clock.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Placement {
    pub now_ms: i64,
    pub starts_segment: bool,
    pub indexed: bool,
}

/// The part of the segment that the journal must hold of a batch at `position`: all after the
/// header or, once its whole blocks are durable in the segment, only the partial block at its end.
pub fn journalled_part(batch: &BatchHeader, position: u64, in_segment: bool) -> Range<u64> {
    let body = position + HEADER_BYTES as u64..position + batch.size_bytes as u64;
    if in_segment { body.start.max(align_down(body.end))..body.end } else { body }
}
