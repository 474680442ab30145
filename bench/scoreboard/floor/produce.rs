//! Checks a Produce request's batches and writes its reply, without allocating.

use std::cell::{RefCell, RefMut};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::{BufMut, Bytes};
use klamm_wire::batch::{self, Decompressor, HEADER_BYTES, NO_TIMESTAMP};
use klamm_wire::produce::ProduceRequest;
use klamm_wire::request::{LENGTH_PREFIX_BYTES, RequestHead};
use klamm_wire::varint;

use super::topics::{Topic, Topics};

/// The one that the generator uses with Klamm and with Kafka.
pub const PRODUCE_VERSION: i16 = 13;
const MAX_PLAIN_BYTES: usize = 64 << 20;
const NO_TAGS: u8 = 0;

/// One for each shard.
#[derive(Default)]
pub struct Checker {
    decompressor: RefCell<Decompressor>,
    /// Spares most requests the lock on all topics.
    last_topic: RefCell<Option<Arc<Topic>>>,
    reply: RefCell<Vec<u8>>,
}

impl Checker {
    /// Returns the whole frame of the reply.
    pub fn check(
        &self,
        head: &RequestHead,
        body: Bytes,
        topics: &Topics,
    ) -> Result<RefMut<'_, Vec<u8>>> {
        ensure!(
            head.version == PRODUCE_VERSION,
            "only Produce version {PRODUCE_VERSION} is served"
        );
        let request = ProduceRequest::decode(body, head.version)?;
        ensure!(request.acks != 0, "acks=0 is not served");
        let mut reply = self.reply.borrow_mut();
        reply.clear();
        reply.put_bytes(0, LENGTH_PREFIX_BYTES);
        reply.put_i32(head.correlation_id);
        reply.put_u8(NO_TAGS);
        put_length(&mut reply, request.topics.len());
        for produced in &request.topics {
            let mut last_topic = self.last_topic.borrow_mut();
            let topic = match last_topic.take().filter(|topic| topic.id == produced.id) {
                Some(topic) => last_topic.insert(topic),
                None => last_topic.insert(topics.with_id(produced.id)?),
            };
            reply.put_slice(topic.id.as_bytes());
            put_length(&mut reply, produced.partitions.len());
            for partition in &produced.partitions {
                let records = partition.records.as_ref().context("the records are null")?;
                let base_offset = topic.append(partition.index, self.count_records(records)?)?;
                put_ack(&mut reply, partition.index, base_offset);
            }
            reply.put_u8(NO_TAGS);
        }
        let throttle_time_ms = 0;
        reply.put_i32(throttle_time_ms);
        reply.put_u8(NO_TAGS);
        let length = (reply.len() - LENGTH_PREFIX_BYTES) as u32;
        reply[..LENGTH_PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
        Ok(reply)
    }

    fn count_records(&self, batch: &[u8]) -> Result<i32> {
        let header = batch::verify(batch)?;
        let body = &batch[HEADER_BYTES..header.size_bytes];
        self.decompressor.borrow_mut().decompress(header.codec()?, body, MAX_PLAIN_BYTES)?;
        Ok(header.record_count)
    }
}

fn put_length(reply: &mut Vec<u8>, length: usize) {
    varint::put_unsigned(reply, length as u64 + 1);
}

fn put_ack(reply: &mut Vec<u8>, partition: i32, base_offset: i64) {
    let (error_code, log_start_offset, record_errors, null_message) = (0, 0, 0, 0);
    reply.put_i32(partition);
    reply.put_i16(error_code);
    reply.put_i64(base_offset);
    reply.put_i64(NO_TIMESTAMP);
    reply.put_i64(log_start_offset);
    put_length(reply, record_errors);
    reply.put_u8(null_message);
    reply.put_u8(NO_TAGS);
}
