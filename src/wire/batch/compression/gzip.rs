//! gzip, with any number of members.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;

use super::output::{Failure, Output, STEP_BYTES, corrupt};

pub fn decompress(body: &[u8], output: &mut Output) -> Result<(), Failure> {
    let mut decoder = MultiGzDecoder::new(body);
    loop {
        match decoder.read(output.room(STEP_BYTES)).map_err(corrupt)? {
            0 => return Ok(()),
            written_bytes => output.commit(written_bytes)?,
        }
    }
}

pub fn compress(plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let mut encoder = GzEncoder::new(out, Compression::default());
    encoder.write_all(plain)?;
    encoder.try_finish()
}
