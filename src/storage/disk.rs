//! All that storage asks of a filesystem. Nothing is durable until its own file, or for a name its
//! own directory, has been flushed.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use klamm_runtime::fs::Access;

#[derive(Clone, Debug)]
pub struct Entry {
    pub name: String,
    pub len: u64,
}

#[async_trait(?Send)]
pub trait Disk {
    async fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn DiskFile>>;
    async fn list(&self, directory: &Path) -> io::Result<Vec<Entry>>;
    async fn create_directory(&self, path: &Path) -> io::Result<()>;
    async fn flush_directory(&self, path: &Path) -> io::Result<()>;
    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, or a directory with all that it holds.
    async fn remove(&self, path: &Path) -> io::Result<()>;
    fn free_bytes(&self, directory: &Path) -> io::Result<u64>;
}

/// See [`klamm_runtime::fs::File`] for each call's meaning.
#[async_trait(?Send)]
pub trait DiskFile: Send + Sync {
    async fn read_at(&self, position: u64, len: usize) -> io::Result<Bytes>;
    async fn write_at(&self, position: u64, parts: Vec<Bytes>) -> io::Result<()>;
    async fn write_durably_at(&self, position: u64, blocks: Bytes) -> io::Result<()>;
    async fn flush(&self) -> io::Result<()>;
    async fn allocate(&self, position: u64, len: u64) -> io::Result<()>;
    async fn uncache(&self, position: u64, len: u32) -> io::Result<()>;
    async fn set_len(&self, len: u64) -> io::Result<()>;
    /// For sendfile. A simulated file has none.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;
}
