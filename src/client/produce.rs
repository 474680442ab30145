//! Produce requests and their replies, written and read without allocating.

use bytes::{BufMut, Bytes};
use klamm_wire::messages::ProduceRequest;
use klamm_wire::protocol::StrBytes;
use klamm_wire::{ErrorCode, Offset, Reader, varint};

use crate::outbox::FrameStart;
use crate::{ClientError, Connection, Reply, Topic};

const FIRST_LOG_START_VERSION: i16 = 5;
const FIRST_MESSAGE_VERSION: i16 = 8;
const FIRST_FLEXIBLE_VERSION: i16 = 9;
const FIRST_TOPIC_ID_VERSION: i16 = 13;

/// What a broker waits for before it answers a Produce request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    /// It does not answer.
    None = 0,
    Leader = 1,
    All = -1,
}

/// A Produce request for one topic, which is queued once it has as many batches as it announced.
#[must_use]
pub struct ProduceFrame<'a> {
    connection: &'a mut Connection,
    start: FrameStart,
    version: i16,
    acks: Acks,
    batches_left: usize,
}

impl Connection {
    /// Begins a request with one batch for each of `batch_count` partitions, at least one.
    pub fn produce(
        &mut self,
        topic: &Topic,
        acks: Acks,
        timeout_ms: i32,
        batch_count: usize,
    ) -> Result<ProduceFrame<'_>, ClientError> {
        let version = self.version::<ProduceRequest>()?;
        let start = self.begin_request::<ProduceRequest>(version);
        let mut frame =
            ProduceFrame { connection: self, start, version, acks, batches_left: batch_count };
        let transactional_id = None;
        frame.put_string(transactional_id);
        frame.fields().put_i16(acks as i16);
        frame.fields().put_i32(timeout_ms);
        let topic_count = 1;
        frame.put_length(topic_count);
        if version >= FIRST_TOPIC_ID_VERSION {
            frame.fields().put_slice(topic.id.as_bytes());
        } else {
            frame.put_string(Some(&topic.name));
        }
        frame.put_length(batch_count);
        Ok(frame)
    }
}

impl ProduceFrame<'_> {
    /// Adds a batch without copying it.
    pub fn attach(&mut self, partition: i32, batch: Bytes) {
        self.begin_batch(partition, batch.len());
        self.connection.outbox.attach(batch);
        self.end_batch();
    }

    /// Adds a copy of a batch, which for a few KiB is cheaper than attaching it.
    pub fn copy(&mut self, partition: i32, batch: &[u8]) {
        self.begin_batch(partition, batch.len());
        self.fields().put_slice(batch);
        self.end_batch();
    }

    fn begin_batch(&mut self, partition: i32, batch_bytes: usize) {
        self.fields().put_i32(partition);
        self.put_length(batch_bytes);
    }

    fn end_batch(&mut self) {
        self.batches_left = self.batches_left.checked_sub(1).expect("every batch was announced");
        let is_last = self.batches_left == 0;
        if self.version >= FIRST_FLEXIBLE_VERSION {
            // No tags on the partition, nor after the last one on the topic and the request.
            self.fields().put_bytes(0, if is_last { 3 } else { 1 });
        }
        if is_last {
            self.connection.outbox.end_frame(self.start);
            if self.acks != Acks::None {
                self.connection.await_reply::<ProduceRequest>(self.version);
            }
        }
    }

    fn fields(&mut self) -> &mut impl BufMut {
        &mut self.connection.outbox.fields
    }

    fn put_length(&mut self, length: usize) {
        if self.version >= FIRST_FLEXIBLE_VERSION {
            varint::put_unsigned(self.fields(), length as u64 + 1);
        } else {
            self.fields().put_i32(length as i32);
        }
    }

    fn put_string(&mut self, text: Option<&str>) {
        let length = text.map_or(-1, |text| text.len() as i64);
        if self.version >= FIRST_FLEXIBLE_VERSION {
            varint::put_unsigned(self.fields(), (length + 1) as u64);
        } else {
            self.fields().put_i16(length as i16);
        }
        self.fields().put_slice(text.unwrap_or_default().as_bytes());
    }
}

/// A broker's answer about one batch.
#[derive(Clone, Debug, PartialEq)]
pub struct Ack {
    pub partition: i32,
    /// The offset of the batch's first record.
    pub result: Result<Offset, ErrorCode>,
    pub message: Option<StrBytes>,
}

impl Reply {
    /// Reads the reply to a [`ProduceFrame`]. Partitions may come in any order.
    pub fn for_each_ack(self, mut take: impl FnMut(Ack)) -> Result<(), ClientError> {
        let version = self.version;
        let mut reader = Reader::new(self.body, version >= FIRST_FLEXIBLE_VERSION);
        for _ in 0..reader.array_length()? {
            if version >= FIRST_TOPIC_ID_VERSION {
                let _topic_id = reader.fixed::<16>()?;
            } else {
                let _topic_name = reader.nullable_string()?;
            }
            for _ in 0..reader.array_length()? {
                take(read_ack(&mut reader, version)?);
            }
            reader.skip_tagged_fields()?;
        }
        Ok(())
    }
}

fn read_ack(reader: &mut Reader, version: i16) -> Result<Ack, ClientError> {
    let partition = reader.i32()?;
    let error = ErrorCode::try_from_code(reader.i16()?);
    let base_offset = Offset(i64::from_be_bytes(reader.fixed()?));
    let _log_append_time_ms = reader.fixed::<8>()?;
    if version >= FIRST_LOG_START_VERSION {
        let _log_start_offset = reader.fixed::<8>()?;
    }
    let mut message = None;
    if version >= FIRST_MESSAGE_VERSION {
        for _ in 0..reader.array_length()? {
            let _record_index = reader.i32()?;
            message = message.or(reader.nullable_string()?);
            reader.skip_tagged_fields()?;
        }
        message = message.or(reader.nullable_string()?);
    }
    reader.skip_tagged_fields()?;
    Ok(Ack { partition, result: error.map_or(Ok(base_offset), Err), message })
}
