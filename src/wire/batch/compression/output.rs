//! The buffer that every decoder writes to, and so the one place that enforces the limit.

/// How much room a streaming decoder asks for at a time.
pub const STEP_BYTES: usize = 256 << 10;

/// Why decompression stopped.
pub enum Failure {
    TooLarge,
    Corrupt(String),
}

#[cold]
pub fn corrupt(cause: impl ToString) -> Failure {
    Failure::Corrupt(cause.to_string())
}

#[derive(Default)]
pub struct Output {
    /// Keeps its length between batches, so that it is zeroed only when it grows.
    buffer: Vec<u8>,
    filled_bytes: usize,
    limit_bytes: usize,
}

impl Output {
    pub fn restart(&mut self, limit_bytes: usize) {
        self.filled_bytes = 0;
        self.limit_bytes = limit_bytes;
    }

    /// Room for `wanted_bytes`, or less near the limit. It reaches one byte past the limit, which
    /// tells output that ends there from output that goes on.
    pub fn room(&mut self, wanted_bytes: usize) -> &mut [u8] {
        let most = self.limit_bytes.saturating_add(1);
        let end = self.filled_bytes.saturating_add(wanted_bytes).min(most);
        if end > self.buffer.capacity() {
            let capacity = end.max(self.buffer.capacity() * 2).min(most);
            self.buffer.reserve_exact(capacity - self.buffer.len());
        }
        if end > self.buffer.len() {
            self.buffer.resize(end, 0);
        }
        &mut self.buffer[self.filled_bytes..end]
    }

    pub fn check_fits(&self, more_bytes: usize) -> Result<(), Failure> {
        let fits = more_bytes <= self.limit_bytes - self.filled_bytes;
        if fits { Ok(()) } else { Err(Failure::TooLarge) }
    }

    /// Keeps the first `written_bytes` of the latest room.
    pub fn commit(&mut self, written_bytes: usize) -> Result<(), Failure> {
        self.check_fits(written_bytes)?;
        self.filled_bytes += written_bytes;
        Ok(())
    }

    pub fn filled(&self) -> &[u8] {
        &self.buffer[..self.filled_bytes]
    }

    pub fn allocated_bytes(&self) -> usize {
        self.buffer.capacity()
    }
}
