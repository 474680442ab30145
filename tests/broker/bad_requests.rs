//! A bad frame costs its connection, a bad batch its part of the request, and nothing else.

use std::io::Write;
use std::net::Shutdown;

use bytes::Bytes;
use klamm_wire::ErrorCode;
use klamm_wire::batch::{BatchHeader, Codec, HEADER_BYTES};
use klamm_wire::messages::ProduceRequest;

use crate::harness::records::{batch, builder, numbers};
use crate::harness::{Broker, Connection, KIB, MIB, requests};

fn with_length(body: &[u8]) -> Vec<u8> {
    [&(body.len() as i32).to_be_bytes(), body].concat()
}

#[test]
fn a_malformed_frame_closes_only_its_own_connection() {
    let broker = Broker::started();
    let mut bystander = broker.connect();
    let cases = [
        ("a negative length", (-1_i32).to_be_bytes().to_vec()),
        ("one byte over the limit", (100 * MIB as i32 + 1).to_be_bytes().to_vec()),
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("TLS", b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03".to_vec()),
        ("no header", with_length(b"")),
        ("half a header", with_length(b"\0\x03\0")),
        ("an unknown API", with_length(b"\x7f\0\0\0\0\0\0\x01\0\0")),
        ("a future version", with_length(b"\0\x03\0\x63\0\0\0\x01\0\0\0")),
        ("a negative version", with_length(b"\0\x03\xff\xff\0\0\0\x01\0\0")),
        ("a client id past the end", with_length(b"\0\x03\0\x01\0\0\0\x01\x7f\xff")),
        ("no body", with_length(b"\0\x03\0\x01\0\0\0\x01\0\0")),
        ("two billion topics", with_length(b"\0\x03\0\x01\0\0\0\x01\0\0\x7f\xff\xff\xff")),
    ];
    for (what, bytes) in cases {
        let mut client = broker.connect();
        client.stream.write_all(&bytes).unwrap();
        assert_eq!(client.next_frame(), None, "{what} was answered");
        bystander.assert_served();
    }
    broker.wait_for_log("socket.request.max.bytes");
    broker.assert_memory_stayed_under(100 * MIB);
}

#[test]
fn a_produce_that_is_cut_off_anywhere_stores_nothing() {
    let broker = Broker::started();
    let mut bystander = broker.connect();
    let topic = bystander.create_topic("events", 1, &[]);
    let whole = bystander.encode(&requests::produce(&topic, [(0, batch(0..2, 8))]));
    for end in 4..whole.len() {
        // Either the connection ends early, or the frame does.
        for bytes in [whole[..end].to_vec(), with_length(&whole[4..end])] {
            let mut client = broker.connect();
            client.stream.write_all(&bytes).unwrap();
            let _ = client.stream.shutdown(Shutdown::Write);
            client.assert_closed();
        }
    }
    assert_eq!(bystander.end_offset(&topic, 0), Ok(0));
}

#[test]
fn requests_before_a_bad_frame_are_still_answered() {
    let broker = Broker::started();
    let topic = broker.connect().create_topic("events", 1, &[]);
    let mut client = broker.connect();
    let good = client.encode(&requests::produce(&topic, [(0, batch(0..1, 8))]));
    client.stream.write_all(&[good, with_length(b"?")].concat()).unwrap();
    assert_eq!(Connection::offsets(client.receive::<ProduceRequest>(1)), [Ok(0)]);
    client.assert_closed();
}

#[test]
fn a_frame_that_stalls_times_out() {
    let broker = Broker::started_with(&[("socket.stall.timeout.ms", "100")]);
    for sent_bytes in [2, 10, 100 * KIB] {
        let mut client = broker.connect();
        let _ = client.stream.write_all(&with_length(&vec![0; MIB])[..sent_bytes]);
        client.assert_closed();
    }
    broker.wait_for_log("socket.stall.timeout.ms");
}

fn with_wrong_checksum(batch: Bytes) -> Bytes {
    let mut bytes = batch.to_vec();
    *bytes.last_mut().unwrap() ^= 1;
    bytes.into()
}

#[test]
fn a_bad_batch_is_refused_and_its_neighbours_are_stored() {
    let broker = Broker::started();
    let mut client = broker.connect();
    let topic = client.create_topic("events", 4, &[]);
    let good = batch(0..3, 100);
    let batches = [with_wrong_checksum(good.clone()), good.clone(), batch(0..2, MIB), good];
    let results = Connection::offsets(client.call(&requests::produce(&topic, (0..).zip(batches))));
    let (corrupt, too_large) = (Err(ErrorCode::CorruptMessage), Err(ErrorCode::MessageTooLarge));
    assert_eq!(results, [corrupt, Ok(0), too_large, Ok(0)]);
    for (index, count) in (0..).zip([0, 3, 0, 3]) {
        assert_eq!(client.read_all(&topic, index), Ok(numbers(0..count)));
    }
}

#[test]
fn a_bad_batch_without_acks_closes_the_connection() {
    let broker = Broker::started();
    let mut client = broker.connect();
    let topic = client.create_topic("events", 1, &[]);
    client
        .send(&requests::produce(&topic, [(0, with_wrong_checksum(batch(0..1, 8)))]).with_acks(0));
    client.assert_closed();
    assert_eq!(broker.connect().end_offset(&topic, 0), Ok(0));
}

#[test]
fn every_codec_is_held_to_the_decompression_limit() {
    let broker = Broker::started_with(&[("max.decompressed.message.bytes", "1048576")]);
    let mut client = broker.connect();
    let topic = client.create_topic("events", 1, &[]);
    for (offset, &codec) in (0..).zip(&Codec::ALL[1..]) {
        let mut send = |bytes| client.produce(&topic, 0, builder(0..1, bytes).finish(codec, None));
        assert_eq!(send(MIB + KIB), Err(ErrorCode::InvalidRecord), "{codec}");
        assert_eq!(send(MIB - KIB), Ok(offset), "{codec}");
    }
}

/// A zstd frame of run-length blocks, each 4 bytes that stand for 128 KiB of zeros.
fn zstd_bomb(plain_bytes: usize) -> Bytes {
    let mut body = b"\x28\xb5\x2f\xfd\x00\x38".to_vec();
    body.extend(b"\x02\x00\x10\x00".repeat(plain_bytes / (128 * KIB) - 1));
    body.extend(b"\x03\x00\x10\x00");
    let mut header = BatchHeader::parse(&builder(0..1, 8).finish(Codec::Zstd, None)).unwrap();
    header.seal(&body);
    [&header.to_bytes()[..HEADER_BYTES], &body].concat().into()
}

#[test]
fn batches_that_decompress_to_gigabytes_are_refused_in_bounded_memory() {
    let broker = Broker::started();
    let mut client = broker.connect();
    let topic = client.create_topic("events", 8, &[]);
    let bombs = topic.partitions.clone().map(|index| (index, zstd_bomb(4096 * MIB)));
    let response = client.call(&requests::produce(&topic, bombs));
    let reason = response.responses[0].partition_responses[0].error_message.clone().unwrap();
    assert!(reason.contains("67108864"), "{reason}");
    assert_eq!(Connection::offsets(response), [Err(ErrorCode::InvalidRecord); 8]);
    broker.assert_memory_stayed_under(256 * MIB);
    client.fill(&topic, 0..1, 8);
}
