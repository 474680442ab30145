//! Moves a log's bytes from memory to its segment files: whole blocks, each written once.

use std::mem;

use klamm_runtime::fs::Access;
use klamm_wire::Offset;

use crate::disk::DiskFile;
use crate::error::{IoContext, Result};
use crate::files::{Files, is_marked_as};
use crate::layout;
use crate::log::Log;
use crate::segment::FileKind;
use crate::stream::align_down;

/// A segment of this size is extended ahead of its writes, by its own size up to the largest step.
const BUSY_SEGMENT_BYTES: u64 = 1 << 20;
const MAX_ALLOCATION_STEP_BYTES: u64 = 32 << 20;
/// Allocating ahead must never take the room that admitted appends count on.
const AMPLE_FREE_BYTES: u64 = 2 << 30;

/// A segment's batches are in its file up to `end`, so their memory may be reused.
pub struct Written {
    pub base_offset: Offset,
    pub end: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    Write,
    /// Flushes what has been written.
    Flush,
    WriteAndFlush,
}

impl Files {
    /// Writes all that can be written of `log` now. After [`crate::StorageError::Full`], it can
    /// be called again.
    pub async fn write_out(
        &self,
        log: &Log,
        work: Work,
        mut on_written: impl FnMut(Written),
    ) -> Result<()> {
        let _writing = log.writing.lock().await;
        let (version, bases) = {
            let state = log.state.borrow();
            if state.deleted || state.frozen.is_some() || state.committed.version == 0 {
                return Ok(());
            }
            let bases = state.unfinished().map(|segment| segment.summary.base_offset);
            (state.version, bases.collect::<Vec<_>>())
        };
        if work == Work::Flush {
            return self.flush(log).await;
        }
        for base_offset in bases {
            let closed = !log.state.borrow().is_active(base_offset);
            for kind in FileKind::ALL {
                let end = self.write_stream(log, base_offset, kind, closed).await?;
                if let (Some(end), FileKind::Batches) = (end, kind) {
                    on_written(Written { base_offset, end });
                }
            }
            if closed {
                log.state.borrow_mut().closing.retain(|&base| base != base_offset);
            }
        }
        if work == Work::WriteAndFlush {
            self.flush(log).await?;
            log.state.borrow_mut().staging.flushed_version = version;
        }
        Ok(())
    }

    /// Returns the stream's new end in the file, if there was anything to do.
    async fn write_stream(
        &self,
        log: &Log,
        base_offset: Offset,
        kind: FileKind,
        closed: bool,
    ) -> Result<Option<u64>> {
        let (start, end, blocks) = {
            let state = log.state.borrow();
            let stream = state.segment(base_offset)?.stream(kind);
            if stream.is_finished() || !closed && stream.backlog_bytes() == 0 {
                return Ok(None);
            }
            let end = if closed { stream.len() } else { align_down(stream.len()) };
            (stream.written(), end, stream.blocks_to_write(end))
        };
        self.ensure_directory(log).await?;
        let path = || self.path(log, base_offset, kind);
        let file = self.open(log, base_offset, kind, Access::DirectWrite).await?;
        if kind == FileKind::Batches && !closed {
            self.allocate_ahead(log, base_offset, &*file, end).await?;
        }
        if let error @ Err(_) = file.write_at(start, blocks).await {
            error.context("write", &path())?;
        }
        if closed {
            file.set_len(end).await.context("trim", &path())?;
        }

        let mut state = log.state.borrow_mut();
        state.unflushed.own_directory |= start == 0;
        if !state.unflushed.files.contains(&(base_offset, kind)) {
            state.unflushed.files.push((base_offset, kind));
        }
        let stream = state.segment_mut(base_offset)?.stream_mut(kind);
        stream.mark_written(end, closed);
        if kind != FileKind::Batches {
            stream.evict_before(end, &self.memory);
        }
        Ok(Some(end))
    }

    /// A write that extends its file is slower, and ext4 cannot do it asynchronously.
    async fn allocate_ahead(
        &self,
        log: &Log,
        base_offset: Offset,
        file: &dyn DiskFile,
        end: u64,
    ) -> Result<()> {
        let allocated = {
            let state = log.state.borrow();
            let segment = state.segment(base_offset)?;
            segment.allocated_len.max(segment.batches.written())
        };
        if end < BUSY_SEGMENT_BYTES || end <= allocated || self.free_bytes()? < AMPLE_FREE_BYTES {
            return Ok(());
        }
        let target = end + end.min(MAX_ALLOCATION_STEP_BYTES);
        // If this fails, the write itself reports what is wrong.
        if file.allocate(allocated, target - allocated).await.is_ok() {
            log.state.borrow_mut().segment_mut(base_offset)?.allocated_len = target;
        }
        Ok(())
    }

    async fn ensure_directory(&self, log: &Log) -> Result<()> {
        if log.state.borrow().has_directory {
            return Ok(());
        }
        let directory = self.directory(log);
        let mut entries = self.list(&directory).await?;
        if entries.take_if(|found| !found.is_empty() && !is_marked_as(found, log.id)).is_some() {
            let aside = layout::stray(log.id, &self.list(&self.root).await?.unwrap_or_default());
            tracing::warn!("{directory:?} is not this partition's data, and is now {aside:?}");
            self.rename(&log.name, &aside).await?;
        }
        if entries.is_none() {
            self.disk.create_directory(&directory).await.context("create", &directory)?;
        }
        let marker = directory.join(layout::marker(log.id));
        self.disk.open(&marker, Access::DirectWrite).await.context("create", &marker)?;
        // A segment that outlived the marker would pass for a stranger's, and never be removed.
        self.flush_directory(&directory).await?;
        let mut state = log.state.borrow_mut();
        state.has_directory = true;
        state.unflushed.parent_directory = true;
        Ok(())
    }

    async fn flush(&self, log: &Log) -> Result<()> {
        while let Some((base_offset, kind)) = { log.state.borrow().unflushed.files.last().copied() }
        {
            let file = self.open(log, base_offset, kind, Access::DirectWrite).await?;
            if let error @ Err(_) = file.flush().await {
                error.final_context("flush", &self.path(log, base_offset, kind))?;
            }
            let mut state = log.state.borrow_mut();
            state.unflushed.files.pop();
            if state.segment(base_offset)?.stream(kind).is_finished() {
                self.close(log, base_offset, kind);
            }
        }
        let unflushed = mem::take(&mut log.state.borrow_mut().unflushed);
        if unflushed.own_directory {
            self.flush_directory(&self.directory(log)).await?;
        }
        if unflushed.parent_directory {
            self.flush_directory(&self.root).await?;
        }
        Ok(())
    }
}
