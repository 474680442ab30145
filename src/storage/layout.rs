//! The names of everything in a log directory.

use klamm_wire::Offset;

use crate::disk::Entry;
use crate::log::LogId;
use crate::segment::FileKind;

pub const MANIFEST: &str = "klamm.manifest";
pub const CHECKPOINT_PREFIX: &str = "klamm.checkpoint.";
pub const JOURNAL_PREFIX: &str = "klamm.journal.";
pub const RESERVE_PREFIX: &str = "klamm.reserve.";
pub const DELETED_PREFIX: &str = "klamm.deleted.";
const STRAY_PREFIX: &str = "klamm.stray.";

/// Whether `name` is `prefix` followed by numbers. A partition's directory never is, whatever its
/// topic is called, since it has a dash.
pub fn is_numbered(name: &str, prefix: &str) -> bool {
    name.starts_with(prefix) && !name.contains('-')
}

pub fn checkpoint(generation: u64, shard: usize) -> String {
    format!("{CHECKPOINT_PREFIX}{generation}.{shard}")
}

pub fn journal(shard: usize) -> String {
    format!("{JOURNAL_PREFIX}{shard}")
}

pub fn reserve(shard: usize) -> String {
    format!("{RESERVE_PREFIX}{shard}")
}

pub fn deleted(log: LogId) -> String {
    format!("{DELETED_PREFIX}{}", log.0)
}

/// A name that none of `taken` has, for a directory that was in the way of `log`.
pub fn stray(log: LogId, taken: &[Entry]) -> String {
    let mut names = (0..).map(|attempt| format!("{STRAY_PREFIX}{}.{attempt}", log.0));
    names.find(|name| taken.iter().all(|entry| entry.name != *name)).expect("the names never end")
}

/// Where a file is written before it replaces `name`.
pub fn draft(name: &str) -> String {
    format!("{name}.new")
}

/// The empty file that says which log a partition's directory belongs to.
pub fn marker(log: LogId) -> String {
    format!("log-{}.id", log.0)
}

pub fn segment_file(base_offset: Offset, kind: FileKind) -> String {
    format!("{:020}.{}", base_offset.0, kind.extension())
}

pub fn parse_segment_file(name: &str) -> Option<(Offset, FileKind)> {
    let (digits, extension) = name.split_once('.')?;
    let kind = FileKind::ALL.into_iter().find(|kind| kind.extension() == extension)?;
    let base_offset = Offset(digits.parse().ok()?);
    (segment_file(base_offset, kind) == name).then_some((base_offset, kind))
}
