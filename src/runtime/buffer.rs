//! Memory that O_DIRECT accepts.

use std::alloc::{self, Layout};
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::Arc;

use bytes::Bytes;

/// The alignment of every direct read and write. It suits 512-byte and 4 KiB devices alike.
pub const BLOCK_BYTES: usize = 4096;

struct Allocation {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it owns plain bytes, and `BlockBuffer` never writes a byte that a `View` can read.
unsafe impl Send for Allocation {}
// SAFETY: as for `Send`.
unsafe impl Sync for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `start` came from `alloc` with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}

/// An aligned, append-only buffer whose filled part can be shared while the rest is still written.
pub struct BlockBuffer {
    memory: Arc<Allocation>,
    len: usize,
}

impl BlockBuffer {
    /// Allocates `bytes`, rounded up to whole blocks.
    pub fn with_capacity(bytes: usize) -> Self {
        let layout = Layout::from_size_align(bytes.max(1), BLOCK_BYTES)
            .expect("callers bound their buffers")
            .pad_to_align();
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) })
            .unwrap_or_else(|| alloc::handle_alloc_error(layout));
        Self { memory: Arc::new(Allocation { start, layout }), len: 0 }
    }

    /// A copy of `bytes`, padded with zeros to whole blocks.
    pub fn padded(bytes: &[u8]) -> Bytes {
        let mut buffer = Self::with_capacity(bytes.len());
        buffer.append(bytes);
        buffer.pad_with_zeros(bytes.len().next_multiple_of(BLOCK_BYTES));
        buffer.freeze()
    }

    pub fn capacity(&self) -> usize {
        self.memory.layout.size()
    }

    pub fn room(&self) -> usize {
        self.capacity() - self.len
    }

    /// # Panics
    /// If `bytes` exceeds the room that is left.
    pub fn append(&mut self, bytes: &[u8]) {
        assert!(bytes.len() <= self.room());
        // SAFETY: the target is inside the allocation and past `len`, where no view reaches.
        unsafe { self.spare().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        self.len += bytes.len();
    }

    /// Appends zeros until the buffer holds `len` bytes.
    pub fn pad_with_zeros(&mut self, len: usize) {
        assert!(self.len <= len && len <= self.capacity());
        // SAFETY: the target is inside the allocation and past `len`, where no view reaches.
        unsafe { self.spare().write_bytes(0, len - self.len) };
        self.len = len;
    }

    /// The filled bytes, unless a view of them exists.
    pub fn unshared_mut(&mut self) -> Option<&mut [u8]> {
        let memory = Arc::get_mut(&mut self.memory)?;
        // SAFETY: the first `len` bytes are initialised, and nobody else holds the allocation.
        Some(unsafe { std::slice::from_raw_parts_mut(memory.start.as_ptr(), self.len) })
    }

    /// Shares filled bytes without copying them.
    pub fn view(&self, range: Range<usize>) -> Bytes {
        assert!(range.start <= range.end && range.end <= self.len);
        Bytes::from_owner(View { memory: self.memory.clone(), range })
    }

    pub fn freeze(self) -> Bytes {
        self.view(0..self.len)
    }

    pub(crate) fn spare(&mut self) -> *mut u8 {
        // SAFETY: `len` never exceeds the allocation's size.
        unsafe { self.memory.start.as_ptr().add(self.len) }
    }

    /// # Safety
    /// `bytes` bytes at [`Self::spare`] must have been initialised.
    pub(crate) unsafe fn assume_filled(&mut self, bytes: usize) {
        self.len += bytes;
    }
}

impl Deref for BlockBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the first `len` bytes are initialised, and change only through `&mut self`.
        unsafe { std::slice::from_raw_parts(self.memory.start.as_ptr(), self.len) }
    }
}

struct View {
    memory: Arc<Allocation>,
    range: Range<usize>,
}

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `view` checked that the range is filled, and it cannot change while it is shared.
        unsafe {
            let start = self.memory.start.as_ptr().add(self.range.start);
            std::slice::from_raw_parts(start, self.range.len())
        }
    }
}
