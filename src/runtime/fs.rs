//! Files. Data moves through the shard's ring; what has no ring operation runs on another thread.

use std::fs::OpenOptions;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use io_uring::{opcode, squeue, types};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::buffer::{BLOCK_BYTES, BlockBuffer};
use crate::ring::Completion;
use crate::shard;

/// Runs a call that may block on a helper thread.
pub async fn off_shard<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    start_off_shard(call).await
}

fn start_off_shard<T: Send + 'static>(
    call: impl FnOnce() -> T + Send + 'static,
) -> blocking::Task<T> {
    thread_local! {
        // A helper starts with the pin of the shard that spawned it, and serves all shards.
        static UNPINNED: nix::Result<()> =
            sched_getaffinity(Pid::this()).and_then(|cpus| sched_setaffinity(Pid::from_raw(0), &cpus));
    }
    blocking::unblock(|| UNPINNED.with(|_| call()))
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// Reads whole blocks with O_DIRECT.
    DirectRead,
    /// Writes whole blocks with O_DIRECT, and creates the file if it is missing.
    DirectWrite,
    /// Reads through the page cache, as sendfile needs, and no more than is asked for.
    Cached,
    /// The same with the kernel's read-ahead, which is faster. It is for ranges that are far from
    /// any block that has yet to be written.
    ReadAhead,
}

impl Access {
    pub fn is_direct(self) -> bool {
        matches!(self, Self::DirectRead | Self::DirectWrite)
    }
}

/// The vectors of a write, and the memory that they point to.
type Gathered = (Vec<libc::iovec>, Vec<Bytes>);

struct Descriptor(ManuallyDrop<std::fs::File>);

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let file = unsafe { ManuallyDrop::take(&mut self.0) };
        // The last close of a deleted file frees its extents, which can take long.
        start_off_shard(move || drop(file)).detach();
    }
}

/// An open file, which any shard may use.
#[derive(Clone)]
pub struct File(Arc<Descriptor>);

impl File {
    pub async fn open(path: PathBuf, access: Access) -> io::Result<Self> {
        off_shard(move || {
            let writes = access == Access::DirectWrite;
            let file = OpenOptions::new()
                .read(true)
                .write(writes)
                .create(writes)
                .truncate(false)
                .custom_flags(if access.is_direct() { libc::O_DIRECT } else { 0 })
                .open(path)?;
            if access == Access::Cached {
                posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM)?;
            }
            Ok(Self(Arc::new(Descriptor(ManuallyDrop::new(file)))))
        })
        .await
    }

    /// Reads `len` bytes, or fewer where the file ends.
    pub async fn read_at(&self, position: u64, len: usize) -> io::Result<Bytes> {
        let mut buffer = BlockBuffer::with_capacity(len);
        while buffer.len() < len {
            let wanted = u32::try_from(len - buffer.len()).unwrap_or(1 << 30);
            let read = opcode::Read::new(self.fd(), buffer.spare(), wanted)
                .offset(position + buffer.len() as u64);
            // SAFETY: the buffer's memory is on the heap, and has room for `wanted` bytes.
            let (result, (returned, _)) = unsafe { self.start(read.build(), buffer) }.await;
            buffer = returned;
            let count = result?;
            // SAFETY: the kernel has filled that many bytes.
            unsafe { buffer.assume_filled(count) };
            // Only the file's end cuts a read short of a block's edge.
            if count == 0 || !(position as usize + buffer.len()).is_multiple_of(BLOCK_BYTES) {
                break;
            }
        }
        Ok(buffer.freeze())
    }

    /// Writes all of `parts`, each of them whole aligned blocks.
    pub async fn write_at(&self, mut position: u64, mut parts: Vec<Bytes>) -> io::Result<()> {
        while parts.iter().any(|part| !part.is_empty()) {
            let (result, ((_, returned), _)) =
                self.start_write(position, parts, squeue::Flags::empty()).await;
            parts = returned;
            let mut count = result?;
            if count == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            position += count as u64;
            parts.retain_mut(|part| {
                let done = count.min(part.len());
                part.advance(done);
                count -= done;
                !part.is_empty()
            });
        }
        Ok(())
    }

    /// Writes and flushes in one submission. O_DSYNC would do the same, but the kernel finishes it
    /// on the disk interrupt's CPU, where any busy thread delays it by a whole scheduler tick.
    pub async fn write_durably_at(&self, position: u64, blocks: Bytes) -> io::Result<()> {
        let ring = shard::current().ring.clone();
        ring.make_room(2);
        let write = self.start_write(position, vec![blocks.clone()], squeue::Flags::IO_LINK);
        let flush = self.start_flush();
        let (flushed, _) = flush.await;
        let written = write.await.0?;
        if written < blocks.len() {
            // A short write has cancelled the linked flush.
            self.write_at(position + written as u64, vec![blocks.slice(written..)]).await?;
            return self.flush().await;
        }
        flushed.map(drop)
    }

    pub async fn flush(&self) -> io::Result<()> {
        self.start_flush().await.0.map(drop)
    }

    /// Reserves disk space, and extends the file if it is shorter.
    pub async fn allocate(&self, position: u64, len: u64) -> io::Result<()> {
        let allocate = opcode::Fallocate::new(self.fd(), len).offset(position);
        // SAFETY: it refers to no memory.
        unsafe { self.start(allocate.build(), ()) }.await.0.map(drop)
    }

    /// Asks the page cache to drop a range.
    pub async fn uncache(&self, position: u64, len: u32) -> io::Result<()> {
        let advise =
            opcode::Fadvise::new(self.fd(), len.into(), libc::POSIX_FADV_DONTNEED).offset(position);
        // SAFETY: it refers to no memory.
        unsafe { self.start(advise.build(), ()) }.await.0.map(drop)
    }

    pub async fn set_len(&self, len: u64) -> io::Result<()> {
        let file = self.clone();
        off_shard(move || file.0.0.set_len(len)).await
    }

    fn start_write(
        &self,
        position: u64,
        parts: Vec<Bytes>,
        flags: squeue::Flags,
    ) -> Completion<(Gathered, File)> {
        let vectors: Vec<_> = (parts.iter().take(libc::UIO_MAXIOV as usize))
            .map(|part| libc::iovec {
                iov_base: part.as_ptr().cast_mut().cast(),
                iov_len: part.len(),
            })
            .collect();
        let write = opcode::Writev::new(self.fd(), vectors.as_ptr(), vectors.len() as u32);
        // SAFETY: the vectors and the bytes that they point to are on the heap, and never change.
        unsafe { self.start(write.offset(position).build().flags(flags), (vectors, parts)) }
    }

    fn start_flush(&self) -> Completion<((), File)> {
        let flush = opcode::Fsync::new(self.fd()).flags(types::FsyncFlags::DATASYNC);
        // SAFETY: it refers to no memory.
        unsafe { self.start(flush.build(), ()) }
    }

    /// # Safety
    /// `memory` must own what `entry` points to, and keep it in place when moved.
    unsafe fn start<M>(&self, entry: squeue::Entry, memory: M) -> Completion<(M, File)> {
        // SAFETY: the caller vouches for the memory, and the clone keeps the descriptor open.
        unsafe { shard::current().ring.start(entry, (memory, self.clone())) }
    }

    fn fd(&self) -> types::Fd {
        types::Fd(self.0.0.as_raw_fd())
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}
