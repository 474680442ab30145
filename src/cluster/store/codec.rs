//! Every stored value is postcard's encoding followed by its CRC-32C, little-endian.

use std::io;

use postcard::ser_flavors::Size;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = postcard::to_stdvec(value).map_err(io::Error::other)?;
    bytes.extend(checksum(&bytes));
    Ok(bytes)
}

/// Reads a `T` from the front of the value, so a version can be read before what follows it.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    match bytes.split_last_chunk() {
        Some((body, stored)) if !body.is_empty() && *stored == checksum(body) => {
            postcard::from_bytes(body).map_err(damage)
        }
        _ => Err(damage("a checksum does not match")),
    }
}

/// The length of the encoding, without the checksum.
pub(crate) fn encoded_bytes(value: &impl Serialize) -> io::Result<u64> {
    let bytes =
        postcard::serialize_with_flavor(value, Size::default()).map_err(io::Error::other)?;
    Ok(bytes as u64)
}

pub(super) fn damage(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc_fast::crc32_iscsi(bytes).to_le_bytes()
}
