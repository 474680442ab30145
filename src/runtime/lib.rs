//! Pinned shards with their sockets, files and timers.
//!
//! glommio pins each shard and schedules its tasks. All I/O goes through one io_uring per shard,
//! which is also where the shard sleeps. No other crate knows glommio, io_uring or libc.
#![allow(unsafe_code)]

mod budget;
mod buffer;
mod courtesy;
pub mod fs;
pub mod host;
mod inbox;
pub mod net;
mod ring;
mod shard;
mod signal;
mod task;
pub mod time;

pub use budget::{Budget, Reservation};
pub use buffer::{BLOCK_BYTES, BlockBuffer};
pub use inbox::Remote;
pub use shard::{Shard, StartError, run_on_new_shard};
pub use signal::{Signal, Signalled};
pub use task::{spawn, yield_now};
