//! The Produce request, decoded without allocating when it names one partition.

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;
use smallvec::SmallVec;
use uuid::Uuid;

use crate::WireError;
use crate::reader::{MAX_ARRAY_ELEMENTS, Reader};

const VERSIONS: std::ops::RangeInclusive<i16> = 3..=13;
const FIRST_FLEXIBLE_VERSION: i16 = 9;
const FIRST_TOPIC_ID_VERSION: i16 = 13;

/// A Produce request. Its names and records share the frame's memory.
#[derive(Clone, Debug, PartialEq)]
pub struct ProduceRequest {
    pub transactional_id: Option<StrBytes>,
    pub acks: i16,
    pub timeout_ms: i32,
    pub topics: SmallVec<[ProduceTopic; 1]>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProduceTopic {
    /// Empty from version 13.
    pub name: StrBytes,
    /// Nil before version 13.
    pub id: Uuid,
    pub partitions: SmallVec<[ProducePartition; 1]>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProducePartition {
    pub index: i32,
    pub records: Option<Bytes>,
}

impl ProduceRequest {
    /// Decodes versions 3 to 13, and ignores any bytes after the body. All topics together may
    /// have [`MAX_ARRAY_ELEMENTS`] partitions.
    pub fn decode(body: Bytes, version: i16) -> Result<Self, WireError> {
        if !VERSIONS.contains(&version) {
            let cause = format!("Produce version {version} is outside {VERSIONS:?}");
            return Err(WireError::Malformed(cause));
        }
        let mut reader = Reader::new(body, version >= FIRST_FLEXIBLE_VERSION);
        let transactional_id = reader.nullable_string()?;
        let acks = reader.i16()?;
        let timeout_ms = reader.i32()?;
        let topic_count = reader.array_length()?;
        let mut topics = SmallVec::with_capacity(topic_count);
        let mut partitions_left = MAX_ARRAY_ELEMENTS;
        for _ in 0..topic_count {
            topics.push(read_topic(&mut reader, version, &mut partitions_left)?);
        }
        reader.skip_tagged_fields()?;
        Ok(Self { transactional_id, acks, timeout_ms, topics })
    }
}

fn read_topic(
    reader: &mut Reader,
    version: i16,
    partitions_left: &mut usize,
) -> Result<ProduceTopic, WireError> {
    let (name, id) = if version >= FIRST_TOPIC_ID_VERSION {
        (StrBytes::new(), Uuid::from_bytes(reader.fixed()?))
    } else {
        let name = reader.nullable_string()?;
        (name.ok_or_else(|| WireError::malformed("a topic's name is null"))?, Uuid::nil())
    };
    let count = reader.array_length()?;
    *partitions_left = partitions_left.checked_sub(count).ok_or(WireError::TooManyElements)?;
    let mut partitions = SmallVec::with_capacity(count);
    for _ in 0..count {
        let index = reader.i32()?;
        partitions.push(ProducePartition { index, records: reader.nullable_bytes()? });
        reader.skip_tagged_fields()?;
    }
    reader.skip_tagged_fields()?;
    Ok(ProduceTopic { name, id, partitions })
}
