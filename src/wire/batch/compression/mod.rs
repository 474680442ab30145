//! Compresses and decompresses the records of a batch.

mod gzip;
mod lz4;
mod output;
mod snappy;
mod zstd;

use std::io;

use self::output::{Failure, Output};
use super::{BatchError, BatchHeader, Codec, HEADER_BYTES, Records, header};

/// The largest buffer kept between batches. It holds zstd's window at the default level.
const MAX_RETAINED_BYTES: usize = 4 << 20;

/// Decompresses batches into a buffer that it reuses.
#[derive(Default)]
pub struct Decompressor {
    /// All output so far, that of failed attempts too.
    pub(super) produced_bytes: usize,
    output: Output,
    zstd: zstd::Decoder,
}

impl Decompressor {
    /// The records of the batch at the start of `batch`. The checksum is not verified.
    pub fn records<'a>(
        &'a mut self,
        batch: &'a [u8],
        limit_bytes: usize,
    ) -> Result<Records<'a>, BatchError> {
        let header = BatchHeader::parse(batch)?;
        let body = &header::prefix(batch, header.size_bytes)?[HEADER_BYTES..];
        Ok(Records::new(&header, self.decompress(header.codec()?, body, limit_bytes)?))
    }

    /// Decompresses what follows a batch's header to at most `limit_bytes`. Uncompressed bytes come
    /// back as they are, whatever their size.
    pub fn decompress<'a>(
        &'a mut self,
        codec: Codec,
        body: &'a [u8],
        limit_bytes: usize,
    ) -> Result<&'a [u8], BatchError> {
        let output = &mut self.output;
        output.restart(limit_bytes);
        let result = match codec {
            Codec::None => return Ok(body),
            Codec::Gzip => gzip::decompress(body, output),
            Codec::Snappy => snappy::decompress(body, output),
            Codec::Lz4 => lz4::decompress(body, output),
            Codec::Zstd => self.zstd.decompress(body, output),
        };
        self.produced_bytes += output.filled().len();
        match result {
            Ok(()) => Ok(output.filled()),
            Err(Failure::TooLarge) => Err(BatchError::DecompressedTooLarge { limit_bytes }),
            Err(Failure::Corrupt(cause)) => Err(BatchError::Compression { codec, cause }),
        }
    }

    /// Frees what an unusually large batch made it allocate.
    pub fn release_large_buffers(&mut self) {
        if self.output.allocated_bytes() > MAX_RETAINED_BYTES {
            self.output = Output::default();
        }
        if self.zstd.allocated_bytes() > MAX_RETAINED_BYTES {
            self.zstd = zstd::Decoder::default();
        }
    }
}

/// Compresses at each codec's default level, in the framing that Kafka's Java client writes.
#[derive(Default)]
pub struct Compressor {
    snappy: snappy::Encoder,
    zstd: zstd::Encoder,
}

impl Compressor {
    /// Appends the compressed form of `plain` to `out`.
    pub fn compress(&mut self, codec: Codec, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match codec {
            Codec::None => io::Write::write_all(out, plain),
            Codec::Gzip => gzip::compress(plain, out),
            Codec::Snappy => self.snappy.compress(plain, out),
            Codec::Lz4 => lz4::compress(plain, out),
            Codec::Zstd => self.zstd.compress(plain, out),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compressed_zeros(codec: Codec, plain_bytes: usize) -> Vec<u8> {
        let mut body = Vec::new();
        Compressor::default().compress(codec, &vec![0; plain_bytes], &mut body).unwrap();
        body
    }

    #[test]
    fn a_bomb_allocates_no_more_than_the_limit() {
        let limit_bytes = 100_000;
        for &codec in &Codec::ALL[1..] {
            let mut decompressor = Decompressor::default();
            let bomb = compressed_zeros(codec, 10 * limit_bytes);
            let result = decompressor.decompress(codec, &bomb, limit_bytes);
            assert_eq!(result, Err(BatchError::DecompressedTooLarge { limit_bytes }), "{codec}");
            assert!(decompressor.output.allocated_bytes() <= limit_bytes + 1, "{codec}");
        }
    }

    #[test]
    fn only_large_buffers_are_released() {
        let mut decompressor = Decompressor::default();
        for (plain_bytes, kept) in [(1 << 20, true), (MAX_RETAINED_BYTES + 1, false)] {
            let body = compressed_zeros(Codec::Zstd, plain_bytes);
            decompressor.decompress(Codec::Zstd, &body, usize::MAX).unwrap();
            decompressor.release_large_buffers();
            assert_eq!(decompressor.output.allocated_bytes() > 0, kept);
        }
    }

    #[test]
    fn a_large_zstd_window_is_released() {
        let mut decompressor = Decompressor::default();
        let empty_frame_with_16_mib_window = [0x28, 0xb5, 0x2f, 0xfd, 0, 14 << 3, 1, 0, 0];
        decompressor.decompress(Codec::Zstd, &empty_frame_with_16_mib_window, 100).unwrap();
        assert!(decompressor.zstd.allocated_bytes() > MAX_RETAINED_BYTES);
        decompressor.release_large_buffers();
        assert_eq!(decompressor.zstd.allocated_bytes(), 0);
    }
}
