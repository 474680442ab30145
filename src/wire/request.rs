//! Request headers, and the bodies that kafka-protocol has types for.

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};

pub use crate::WireError;
use crate::reader::Reader;
pub use crate::reader::{MAX_ARRAY_ELEMENTS, MAX_FIELDS};

/// The size of the length that precedes every frame.
pub const LENGTH_PREFIX_BYTES: usize = 4;
/// The length prefix, the correlation id and an empty list of tagged fields.
pub(crate) const MAX_RESPONSE_HEAD_BYTES: usize = LENGTH_PREFIX_BYTES + 5;

/// A request's header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestHead {
    pub api_key: i16,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: Option<StrBytes>,
}

impl RequestHead {
    /// The API key of a frame, given without its length prefix, once two bytes have arrived.
    #[inline]
    pub fn peek_key(frame: &[u8]) -> Option<i16> {
        frame.first_chunk().copied().map(i16::from_be_bytes)
    }

    /// Takes the header from a frame, given without its length prefix, and leaves the body.
    ///
    /// Any version is accepted, so that a too-new ApiVersions can be answered.
    pub fn parse(frame: &mut Bytes) -> Result<Self, WireError> {
        let mut fixed = &frame[..];
        let api_key = fixed.try_get_i16().map_err(WireError::malformed)?;
        let version = fixed.try_get_i16().map_err(WireError::malformed)?;
        let correlation_id = fixed.try_get_i32().map_err(WireError::malformed)?;
        // This length is never a varint, so that an old broker can read a new client's header.
        let client_id_bytes = fixed.try_get_i16().map_err(WireError::malformed)?;
        let api = ApiKey::try_from(api_key).map_err(|_| WireError::UnknownApi(api_key))?;
        frame.advance(frame.len() - fixed.len());

        let flexible = api.request_header_version(version) >= 2;
        let mut reader = Reader::new(std::mem::take(frame), flexible);
        let client_id = reader.take_nullable(client_id_bytes.into())?.map(lossy_text);
        reader.skip_tagged_fields()?;
        *frame = reader.into_rest();
        Ok(Self { api_key, version, correlation_id, client_id })
    }
}

/// Kafka serves a client whose id is not UTF-8, such as one named after a Latin-1 program.
fn lossy_text(bytes: Bytes) -> StrBytes {
    StrBytes::from_utf8(bytes.clone())
        .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into_owned().into())
}

/// Decodes a request's body within [`MAX_ARRAY_ELEMENTS`] and [`MAX_FIELDS`], and ignores any bytes
/// after it. Strings in the result share the frame's memory: copy those that are kept for long.
pub fn decode<R: Decodable>(body: Bytes, version: i16) -> Result<R, WireError> {
    // `R` reads its own lengths and tags, so the reader need not know the version.
    let mut reader = Reader::new(body, false);
    R::decode(&mut reader, version).map_err(|cause| reader.error(cause))
}

/// Encodes a whole response frame, with its length prefix.
pub fn encode_response<R: Encodable + HeaderVersion>(
    correlation_id: i32,
    version: i16,
    response: &R,
) -> Result<Bytes, WireError> {
    let failed = |cause: &dyn ToString| WireError::Encode { version, cause: cause.to_string() };
    let body_bytes = response.compute_size(version).map_err(|cause| failed(&cause))?;
    let flexible = R::header_version(version) >= 1;
    let length = size_of::<i32>() + usize::from(flexible) + body_bytes;
    let prefix = i32::try_from(length).map_err(|_| failed(&"it is larger than 2 GiB"))?;
    // With no spare capacity, the conversion to `Bytes` does not allocate.
    let mut frame = Vec::with_capacity(LENGTH_PREFIX_BYTES + length);
    put_response_head(&mut frame, prefix, correlation_id, flexible);
    response.encode(&mut frame, version).map_err(|cause| failed(&cause))?;
    Ok(frame.into())
}

pub(crate) fn put_response_head(out: &mut Vec<u8>, length: i32, correlation_id: i32, tags: bool) {
    out.put_i32(length);
    out.put_i32(correlation_id);
    if tags {
        out.put_u8(0);
    }
}
