//! The calls that storage makes, and the rules that it must keep in making them.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use klamm_runtime::BLOCK_BYTES;
use klamm_runtime::fs::Access;
use rand::RngExt;

use super::contents::Change;
use super::tree::Inode;
use super::{Call, SimDisk, State};
use crate::{Disk, DiskFile, Entry};

#[derive(Clone)]
pub struct Handle {
    disk: Weak<Mutex<State>>,
    pub file: usize,
    path: PathBuf,
    access: Access,
}

#[async_trait(?Send)]
impl Disk for SimDisk {
    async fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn DiskFile>> {
        let (disk, path) = (Arc::downgrade(&self.0), path.to_owned());
        let creates = access == Access::DirectWrite;
        let is_new = creates && self.state().tree.find(&path).is_err();
        let opened = self.start(is_new, None, move |state| {
            let file = match state.tree.find_file(&path) {
                Err(_) if creates => state.tree.create_file(&path)?,
                found => found?,
            };
            let handle = Arc::new(Handle { disk, file, path, access });
            state.handles.push(Arc::downgrade(&handle));
            Ok(handle as Arc<dyn DiskFile>)
        });
        opened.await
    }

    async fn list(&self, directory: &Path) -> io::Result<Vec<Entry>> {
        let directory = directory.to_owned();
        let listed = self.start(false, None, move |State { tree, .. }| {
            let describe = |(name, inode)| match inode {
                Inode::File(file) => Entry { name, len: tree.file(file).visible.len as u64 },
                Inode::Directory(_) => Entry { name, len: 0 },
            };
            Ok(tree.list(&directory)?.into_iter().map(describe).collect())
        });
        listed.await
    }

    async fn create_directory(&self, path: &Path) -> io::Result<()> {
        let path = path.to_owned();
        self.start(true, None, move |state| state.tree.create_directory(&path)).await
    }

    async fn flush_directory(&self, path: &Path) -> io::Result<()> {
        let (path, began) = (path.to_owned(), self.state().tree.moment);
        let flushed = self.start(true, None, move |state| {
            state.check_fault(Call::Flush, &path)?;
            state.tree.flush_directory(&path, began)
        });
        flushed.await
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (from.to_owned(), to.to_owned());
        self.start(true, None, move |state| state.tree.rename(&from, &to)).await
    }

    async fn remove(&self, path: &Path) -> io::Result<()> {
        let path = path.to_owned();
        self.start(true, None, move |state| state.tree.remove(&path)).await
    }

    fn free_bytes(&self, _: &Path) -> io::Result<u64> {
        Ok(SimDisk::free_bytes(self) as u64)
    }
}

impl Handle {
    pub fn path_has(&self, part: &str) -> bool {
        self.path.to_str().unwrap().contains(part)
    }

    fn disk(&self) -> SimDisk {
        SimDisk(self.disk.upgrade().unwrap())
    }

    fn assert_aligned(&self, numbers: impl IntoIterator<Item = usize>) {
        let aligned = numbers.into_iter().all(|number| number.is_multiple_of(BLOCK_BYTES));
        assert!(aligned, "O_DIRECT refuses a call on {:?}", self.path);
    }

    /// Changes the bytes in `range`, which nobody else may be writing and no reader may have.
    async fn modify(
        &self,
        range: Range<usize>,
        effect: impl FnOnce(&mut State, &Self) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let (disk, this) = (self.disk(), self.clone());
        assert_eq!(self.access, Access::DirectWrite);
        let overlaps = |(file, other): &(usize, Range<usize>)| {
            *file == self.file && range.start.max(other.start) < range.end.min(other.end)
        };
        let collides = disk.state().in_flight.values().flat_map(|it| &it.writes).any(overlaps);
        assert!(!collides, "two writes to {:?} overlap", self.path);
        let modified = disk.start(true, Some((self, range.clone())), move |state| {
            let served = state.served_bytes.get(&this.file).copied().unwrap_or(0);
            let is_safe = range.is_empty() || served <= range.start;
            assert!(is_safe, "{range:?} of {:?} changes after it was served", this.path);
            effect(state, &this)
        });
        modified.await
    }

    fn claim_space(&self, state: &State, first: usize, count: usize) -> io::Result<()> {
        let needed = state.tree.file(self.file).visible.missing_bytes(first, count);
        let fits = needed == 0 || needed <= state.free_bytes();
        if fits { Ok(()) } else { Err(ErrorKind::StorageFull.into()) }
    }
}

#[async_trait(?Send)]
impl DiskFile for Handle {
    async fn read_at(&self, position: u64, len: usize) -> io::Result<Bytes> {
        let (file, position, disk) = (self.file, position as usize, self.disk());
        if self.access.is_direct() {
            self.assert_aligned([position, len]);
        }
        let is_segment = self.path.extension().is_some_and(|extension| extension == "log");
        let read = disk.start(false, None, move |state| {
            let bytes = state.tree.file(file).visible.read(position, len);
            if is_segment && !bytes.is_empty() {
                let served = state.served_bytes.entry(file).or_default();
                *served = (position + bytes.len()).max(*served);
            }
            Ok(bytes.into())
        });
        read.await
    }

    async fn write_at(&self, position: u64, parts: Vec<Bytes>) -> io::Result<()> {
        let mut blocks = Vec::new();
        for part in parts.iter().filter(|part| !part.is_empty()) {
            self.assert_aligned([position as usize, part.len(), part.as_ptr().addr()]);
            let starts = (0..part.len()).step_by(BLOCK_BYTES);
            blocks.extend(starts.map(|start| part.slice(start..start + BLOCK_BYTES)));
        }
        if blocks.is_empty() {
            return Ok(());
        }
        let first = position as usize / BLOCK_BYTES;
        let range = first * BLOCK_BYTES..(first + blocks.len()) * BLOCK_BYTES;
        let written = self.modify(range, move |state, this| {
            let result = state.check_fault(Call::Write, &this.path);
            let result = result.and_then(|()| this.claim_space(state, first, blocks.len()));
            if result.is_err() {
                // A failed write may have done part of its work.
                let most = blocks.len().min(state.free_bytes() / BLOCK_BYTES);
                blocks.truncate(state.rng.random_range(0..=most));
            }
            state.written_bytes += blocks.len() * BLOCK_BYTES;
            if !blocks.is_empty() {
                state.change(this.file, Change::Grow((first + blocks.len()) * BLOCK_BYTES));
                state.change(this.file, Change::Write { first, blocks });
            }
            result
        });
        written.await
    }

    async fn write_durably_at(&self, position: u64, blocks: Bytes) -> io::Result<()> {
        self.write_at(position, vec![blocks]).await?;
        self.flush().await
    }

    async fn flush(&self) -> io::Result<()> {
        let (disk, this) = (self.disk(), self.clone());
        let began = disk.state().tree.moment;
        let flushed = disk.start(true, Some((self, 0..0)), move |state| {
            let result = state.check_fault(Call::Flush, &this.path);
            let served = state.served_bytes.get(&this.file).copied().unwrap_or(0);
            let file = state.tree.file_mut(this.file);
            if result.is_ok() {
                file.flush(began)
            } else {
                file.lose_writes(served)
            }
            result
        });
        flushed.await
    }

    async fn allocate(&self, position: u64, len: u64) -> io::Result<()> {
        let (first, end) = (position as usize / BLOCK_BYTES, (position + len) as usize);
        let count = end.div_ceil(BLOCK_BYTES) - first;
        let allocated = self.modify(0..0, move |state, this| {
            this.claim_space(state, first, count)?;
            state.change(this.file, Change::Allocate { first, count });
            state.change(this.file, Change::Grow(end));
            Ok(())
        });
        allocated.await
    }

    async fn uncache(&self, _: u64, _: u32) -> io::Result<()> {
        self.disk().start(false, None, |_| Ok(())).await
    }

    async fn set_len(&self, len: u64) -> io::Result<()> {
        let resized = self.modify(len as usize..usize::MAX, move |state, this| {
            state.change(this.file, Change::SetLen(len as usize));
            Ok(())
        });
        resized.await
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
