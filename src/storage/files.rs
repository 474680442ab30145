//! A log directory's files, with a bounded cache of the open ones.

use std::cell::RefCell;
use std::io;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use klamm_runtime::Budget;
use klamm_runtime::fs::Access;
use klamm_wire::Offset;
use lru::LruCache;

use crate::disk::{Disk, DiskFile, Entry};
use crate::error::{IoContext, Result, StorageError};
use crate::layout;
use crate::log::{Log, LogId};
use crate::segment::FileKind;

type OpenFiles = LruCache<(LogId, Offset, FileKind, Access), Arc<dyn DiskFile>>;

pub struct Files {
    pub disk: Rc<dyn Disk>,
    pub root: PathBuf,
    /// Counts the memory that mirrors these files.
    pub memory: Budget,
    open: RefCell<OpenFiles>,
}

impl Files {
    pub fn new(disk: Rc<dyn Disk>, root: PathBuf, memory_bytes: usize, max_open: usize) -> Self {
        let mut open = LruCache::unbounded();
        open.resize(NonZero::new(max_open).unwrap_or(NonZero::<usize>::MIN));
        Self { disk, root, memory: Budget::new(memory_bytes), open: open.into() }
    }

    pub fn directory(&self, log: &Log) -> PathBuf {
        self.root.join(&log.name)
    }

    pub fn path(&self, log: &Log, base_offset: Offset, kind: FileKind) -> PathBuf {
        self.directory(log).join(layout::segment_file(base_offset, kind))
    }

    pub async fn open(
        &self,
        log: &Log,
        base_offset: Offset,
        kind: FileKind,
        access: Access,
    ) -> Result<Arc<dyn DiskFile>> {
        let key = (log.id, base_offset, kind, access);
        if let Some(file) = self.open.borrow_mut().get(&key) {
            return Ok(file.clone());
        }
        let path = self.path(log, base_offset, kind);
        let opened = self.disk.open(&path, access).await;
        // By now the path may be that of a re-created topic.
        if !access.is_direct() && log.state.borrow().deleted {
            return Err(StorageError::Deleted);
        }
        let file = opened.context("open", &path)?;
        self.open.borrow_mut().put(key, file.clone());
        Ok(file)
    }

    /// Whoever still uses the file keeps it open.
    pub fn close(&self, log: &Log, base_offset: Offset, kind: FileKind) {
        for access in [Access::DirectWrite, Access::Cached, Access::ReadAhead] {
            self.open.borrow_mut().pop(&(log.id, base_offset, kind, access));
        }
    }

    /// Gives nothing if the directory is missing.
    pub async fn list(&self, directory: &Path) -> Result<Option<Vec<Entry>>> {
        match self.disk.list(directory).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            listed => listed.map(Some).context("list", directory),
        }
    }

    pub async fn remove(&self, path: &Path) -> Result<()> {
        match self.disk.remove(path).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.context("remove", path),
        }
    }

    pub async fn flush_directory(&self, directory: &Path) -> Result<()> {
        self.disk.flush_directory(directory).await.final_context("flush", directory)
    }

    /// Renames an entry of the log directory, durably.
    pub async fn rename(&self, from: &str, to: &str) -> Result<()> {
        let from = self.root.join(from);
        self.disk.rename(&from, &self.root.join(to)).await.context("rename", &from)?;
        self.flush_directory(&self.root).await
    }

    pub fn free_bytes(&self) -> Result<u64> {
        self.disk.free_bytes(&self.root).context("measure", &self.root)
    }
}

pub fn is_marked_as(entries: &[Entry], log: LogId) -> bool {
    let marker = layout::marker(log);
    entries.iter().any(|entry| entry.name == marker)
}
