//! Start-up for one log directory: folds each old shard's checkpoint and journal into a final
//! state, and hands that to the new shards as checkpoints.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures::{StreamExt, TryStreamExt, stream};
use klamm_runtime::Budget;
use klamm_runtime::fs::Access;
use klamm_wire::batch::{BatchHeader, HEADER_BYTES};

use crate::checkpoint::{self, JournalState};
use crate::disk::{Disk, Entry};
use crate::error::{Damage, IoContext, Result, StorageError};
use crate::files::{Files, is_marked_as};
use crate::frame::{Change, Frame, journalled_part};
use crate::journal::Replay;
use crate::layout;
use crate::log::{Log, LogId, LogState};
use crate::manifest::Manifest;
use crate::segment::FileKind;
use crate::stream::BLOCK;

const CONCURRENT_LOGS: usize = 8;
const MAX_OPEN_FILES: usize = 64;

type Logs = BTreeMap<LogId, Rc<Log>>;

/// Prepares the directory for `shard_count` shards, and returns the generation that they open.
/// Damage to a checkpoint or journal is found before anything is changed.
pub async fn recover(
    disk: Rc<dyn Disk>,
    root: PathBuf,
    old: Manifest,
    shard_count: usize,
) -> Result<u64> {
    let files = Files::new(disk, root, usize::MAX, MAX_OPEN_FILES);
    let mut logs = Logs::new();
    let old_shard_count = if old.generation == 0 { 0 } else { old.shard_count };
    let mut journals = vec![JournalState::default(); old_shard_count.max(shard_count)];
    for (shard, journal) in journals.iter_mut().enumerate().take(old_shard_count) {
        journal.zeroed_bytes = fold_shard(&files, old.generation, shard, &mut logs).await?;
    }

    // What follows needs room, even on a full disk. The flush also makes durable the names that a
    // killed process left unflushed, which all later steps build on.
    remove_entries(&files, |name| layout::is_numbered(name, layout::RESERVE_PREFIX)).await?;
    files.flush_directory(&files.root).await?;

    let (deleted, live): (Vec<_>, Vec<_>) =
        logs.into_values().partition(|log| log.state.borrow().deleted);
    for log in &deleted {
        files.move_to_trash(log).await?;
    }
    let checks = stream::iter(&live).map(Ok);
    checks.try_for_each_concurrent(CONCURRENT_LOGS, |log| check_files(&files, log)).await?;

    let new = Manifest { generation: old.generation + 1, shard_count, ..old };
    let names: Vec<_> = (0..shard_count).map(|at| layout::checkpoint(new.generation, at)).collect();
    let mut shares = vec![Vec::new(); shard_count];
    for log in live {
        shares[log.id.shard(shard_count)].push(log);
    }
    for ((name, journal), logs) in names.iter().zip(journals).zip(shares) {
        let write_out = async |log: &Rc<Log>, work| files.write_out(log, work, drop).await;
        checkpoint::write(&files, name, journal, &logs, write_out).await?;
    }
    new.write(&files).await?;

    let journal_names: Vec<_> = (0..shard_count).map(layout::journal).collect();
    remove_entries(&files, |name| {
        let is_stale = |prefix, current: &[String]| {
            layout::is_numbered(name, prefix) && !current.iter().any(|kept| kept == name)
        };
        is_stale(layout::CHECKPOINT_PREFIX, &names)
            || is_stale(layout::JOURNAL_PREFIX, &journal_names)
    })
    .await?;
    Ok(new.generation)
}

async fn remove_entries(files: &Files, is_unwanted: impl Fn(&str) -> bool) -> Result<()> {
    for entry in files.list(&files.root).await?.unwrap_or_default() {
        if is_unwanted(&entry.name) {
            files.remove(&files.root.join(entry.name)).await?;
        }
    }
    Ok(())
}

/// Adds one old shard's logs to `logs`, and returns how much of its journal is zero-filled.
async fn fold_shard(files: &Files, generation: u64, shard: usize, logs: &mut Logs) -> Result<u64> {
    let (journal, restored) =
        checkpoint::read(files, &layout::checkpoint(generation, shard)).await?;
    logs.extend(restored.into_iter().map(|log| (log.id, Rc::new(log))));
    if let Some(anchor) = journal.anchor {
        let path = files.root.join(layout::journal(shard));
        let mut replay = Replay::start(&*files.disk, &path, anchor).await?;
        while let Some((position, payload)) = replay.next().await? {
            let mut rest = &payload[..];
            while !rest.is_empty() {
                rest = replay_frame(rest, logs, &files.memory).ok_or_else(|| {
                    StorageError::damaged(&path, position, "a commit does not fit the checkpoint")
                })?;
            }
        }
    }
    Ok(journal.zeroed_bytes)
}

/// Applies the frame at the start of `bytes`, and returns what follows it.
fn replay_frame<'a>(bytes: &'a [u8], logs: &mut Logs, memory: &Budget) -> Option<&'a [u8]> {
    let (frame, rest) = postcard::take_from_bytes::<Frame>(bytes).ok()?;
    match frame.change {
        Change::Create { name } => {
            let state = LogState { version: frame.version, ..LogState::default() };
            logs.entry(frame.log).or_insert_with(|| Log::new(frame.log, name.into(), state).into());
            Some(rest)
        }
        Change::Delete => {
            // A log whose creation was never committed has nothing to delete.
            if let Some(log) = logs.get(&frame.log) {
                log.state.borrow_mut().deleted = true;
            }
            Some(rest)
        }
        Change::Append { placement, body_bytes } => {
            let (header, rest) = rest.split_at_checked(HEADER_BYTES)?;
            let (body, rest) = rest.split_at_checked(body_bytes)?;
            let mut state = logs.get(&frame.log)?.state.borrow_mut();
            if frame.version <= state.version {
                return Some(rest);
            }
            let batch = BatchHeader::parse(header).ok()?;
            let position = match placement.starts_segment {
                true => 0,
                false => state.segments.last()?.batches.len(),
            };
            let has_len =
                |in_segment| journalled_part(&batch, position, in_segment).count() == body.len();
            let follows =
                frame.version == state.version + 1 && batch.base_offset == state.end_offset();
            (follows && (has_len(false) || has_len(true))).then(|| {
                state.apply(&batch, body, placement, memory);
                rest
            })
        }
    }
}

/// Discards what was written but never committed, or freezes the log if its files fall short.
async fn check_files(files: &Files, log: &Log) -> Result<()> {
    log.state.borrow_mut().settle();
    let directory = files.directory(log);
    let entries = files.list(&directory).await?.unwrap_or_default();
    let shortfall = find_shortfall(log, &directory, &entries);
    log.state.borrow_mut().frozen = shortfall.clone();
    if shortfall.is_some() || !is_marked_as(&entries, log.id) {
        return Ok(());
    }
    let mut removed_any = false;
    for Entry { name, len } in entries {
        let Some((base_offset, kind)) = layout::parse_segment_file(&name) else { continue };
        let (is_uncommitted, longest) = {
            let state = log.state.borrow();
            let segment = state.segment(base_offset).ok();
            let segment = segment.filter(|segment| segment.summary.base_offset == base_offset);
            let active = segment.filter(|_| state.is_active(base_offset));
            let stream = active.map(|segment| segment.stream(kind));
            let longest = stream.map_or(u64::MAX, |stream| stream.len().next_multiple_of(BLOCK));
            (segment.is_none(), longest)
        };
        let path = directory.join(name);
        if is_uncommitted {
            files.remove(&path).await?;
            removed_any = true;
        } else if len > longest {
            let file = files.open(log, base_offset, kind, Access::DirectWrite).await?;
            file.set_len(longest).await.context("trim", &path)?;
        }
    }
    if removed_any { files.flush_directory(&directory).await } else { Ok(()) }
}

fn find_shortfall(log: &Log, directory: &Path, entries: &[Entry]) -> Option<Damage> {
    let state = log.state.borrow();
    if state.has_directory && !is_marked_as(entries, log.id) {
        let marker = directory.join(layout::marker(log.id));
        return Some(Damage::new(&marker, 0, "it is missing, or its directory is"));
    }
    let lens: BTreeMap<_, _> = entries.iter().map(|entry| (&entry.name, entry.len)).collect();
    state.segments.iter().find_map(|segment| {
        let name = layout::segment_file(segment.summary.base_offset, FileKind::Batches);
        let (found, expected) = (lens.get(&name).copied().unwrap_or(0), segment.batches.written());
        let what = format_args!("it is missing or cut short, and should have {expected} bytes");
        (found < expected).then(|| Damage::new(&directory.join(&name), found, what))
    })
}
