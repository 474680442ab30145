//! The real disk, through the shard's ring.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use async_trait::async_trait;
use bytes::Bytes;
use klamm_runtime::fs::{Access, File, is_out_of_descriptors, off_shard};
use klamm_runtime::time::sleep;

use crate::disk::{Disk, DiskFile, Entry};

pub struct RingDisk;

const DESCRIPTOR_RETRY_PAUSE: Duration = Duration::from_millis(100);

async fn with_path<T: Send + 'static>(
    path: &Path,
    call: impl FnOnce(&Path) -> io::Result<T> + Clone + Send + 'static,
) -> io::Result<T> {
    with_descriptor(path, async |path| {
        let call = call.clone();
        off_shard(move || call(&path)).await
    })
    .await
}

/// Running out of descriptors says nothing about the disk, and passes, so it is waited out.
async fn with_descriptor<T>(
    path: &Path,
    attempt: impl AsyncFn(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    let mut has_warned = false;
    loop {
        match attempt(path.to_owned()).await {
            Err(error) if is_out_of_descriptors(&error) => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("waiting to open {path:?}: {error}; raise `ulimit -n`");
                }
                sleep(DESCRIPTOR_RETRY_PAUSE).await;
            }
            result => return result,
        }
    }
}

#[async_trait(?Send)]
impl Disk for RingDisk {
    async fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(with_descriptor(path, |path| File::open(path, access)).await?))
    }

    async fn list(&self, directory: &Path) -> io::Result<Vec<Entry>> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let described = entry.and_then(|entry| {
                let name = entry.file_name().to_string_lossy().into_owned();
                Ok(Entry { name, len: entry.metadata()?.len() })
            });
            // Another shard has just renamed or removed it. The directory itself is not missing.
            let is_gone = matches!(&described, Err(e) if e.kind() == io::ErrorKind::NotFound);
            (!is_gone).then_some(described)
        };
        with_path(directory, move |path| fs::read_dir(path)?.filter_map(describe).collect()).await
    }

    async fn create_directory(&self, path: &Path) -> io::Result<()> {
        with_path(path, |path| fs::create_dir(path)).await
    }

    async fn flush_directory(&self, path: &Path) -> io::Result<()> {
        with_path(path, |path| fs::File::open(path)?.sync_all()).await
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let to = to.to_owned();
        with_path(from, |from| fs::rename(from, to)).await
    }

    async fn remove(&self, path: &Path) -> io::Result<()> {
        with_path(path, |path| {
            if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
        })
        .await
    }

    fn free_bytes(&self, directory: &Path) -> io::Result<u64> {
        Ok(klamm_runtime::host::disk_space(directory)?.free_bytes)
    }
}

#[async_trait(?Send)]
impl DiskFile for File {
    async fn read_at(&self, position: u64, len: usize) -> io::Result<Bytes> {
        File::read_at(self, position, len).await
    }

    async fn write_at(&self, position: u64, parts: Vec<Bytes>) -> io::Result<()> {
        File::write_at(self, position, parts).await
    }

    async fn write_durably_at(&self, position: u64, blocks: Bytes) -> io::Result<()> {
        File::write_durably_at(self, position, blocks).await
    }

    async fn flush(&self) -> io::Result<()> {
        File::flush(self).await
    }

    async fn allocate(&self, position: u64, len: u64) -> io::Result<()> {
        File::allocate(self, position, len).await
    }

    async fn uncache(&self, position: u64, len: u32) -> io::Result<()> {
        File::uncache(self, position, len).await
    }

    async fn set_len(&self, len: u64) -> io::Result<()> {
        File::set_len(self, len).await
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.as_fd())
    }
}
