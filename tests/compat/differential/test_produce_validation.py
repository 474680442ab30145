"""Produce: the batches that a broker must refuse."""

import struct

from kafka.record.legacy_records import LegacyRecordBatchBuilder

from harness.batches import (
    CODECS,
    COMPRESSORS,
    CONTROL,
    T0,
    TRANSACTIONAL,
    Record,
    batch,
    encode_records,
    record_body,
    sized,
    varint,
)
from harness.differential import differential
from harness.errors import Error
from harness.probe import Probe
from harness.requests import produce, write
from harness.wire import PRODUCE

from .test_produce import codecs_of

TWO = [Record(), Record()]


def legacy(magic: int) -> bytes:
    builder = LegacyRecordBatchBuilder(magic, compression_type=0, batch_size=1000)
    builder.append(0, timestamp=T0, key=b"key", value=bytes(100))
    return bytes(builder.build())


def with_length(data: bytes, length: int) -> bytes:
    return data[:8] + struct.pack(">i", length) + data[12:]


def refuse_all(probe: Probe, rows: list[tuple[str, bytes, Error]]) -> None:
    topic = probe.create()
    for label, data, expect in rows:
        probe.check(label, produce(write(topic, data)), expect)
    probe.check("a good batch afterwards", produce(write(topic, batch())))


@differential(PRODUCE)
def test_badly_framed_batches_are_refused(probe: Probe) -> None:
    good = batch()
    rows = [
        ("no bytes", b"", Error.INVALID_RECORD),
        ("less than a length", good[:11], Error.INVALID_RECORD),
        ("less than a header", good[:40], Error.INVALID_RECORD),
        ("a byte short", good[:-1], Error.INVALID_RECORD),
        ("two batches", good + good, Error.INVALID_RECORD),
        ("negative length", with_length(good, -1), Error.CORRUPT_MESSAGE),
        ("length of zero", with_length(good, 0), Error.CORRUPT_MESSAGE),
        ("length past the end", with_length(good, 1000), Error.INVALID_RECORD),
        ("wrong checksum", good[:17] + bytes(4) + good[21:], Error.CORRUPT_MESSAGE),
        ("changed record", good[:-2] + b"??", Error.CORRUPT_MESSAGE),
        ("message format 0", legacy(0), Error.INVALID_RECORD),
        ("message format 1", legacy(1), Error.INVALID_RECORD),
        ("magic 3", batch(magic=3), Error.CORRUPT_MESSAGE),
        ("negative magic", batch(magic=-1), Error.CORRUPT_MESSAGE),
    ]
    refuse_all(probe, rows)


@differential(PRODUCE)
def test_bytes_after_the_batch_are_dropped(probe: Probe) -> None:
    topic = probe.create()
    for extra in (b"\0", batch()[:-1]):
        probe.check(f"{len(extra)} more", produce(write(topic, batch() + extra)))
    probe.compare("stored", probe.stored(topic))


@differential(PRODUCE)
def test_a_header_must_agree_with_its_records(probe: Probe) -> None:
    rows = [
        (f"{label}, {codec}", data, Error.INVALID_RECORD)
        for codec in ("none", "gzip")
        for label, data in {
            "no records": batch([], codec),
            "base offset": batch(TWO, codec, base_offset=5),
            "negative count": batch(TWO, codec, count=-1),
            "count too low": batch(TWO, codec, count=1),
            "count too high": batch(TWO, codec, count=3),
            "last delta too low": batch(TWO, codec, last_offset_delta=0),
            "last delta too high": batch(TWO, codec, last_offset_delta=2),
            "negative last delta": batch(TWO, codec, last_offset_delta=-2),
            "both too low": batch(TWO, codec, count=1, last_offset_delta=0),
            "control batch": batch(TWO, codec, flags=CONTROL),
            "producer without a sequence": batch(TWO, codec, producer=(5, 0, -1)),
        }.items()
    ]
    missing = batch(TWO, count=3, last_offset_delta=2)
    refuse_all(probe, [*rows, ("both too high", missing, Error.INVALID_RECORD)])


@differential(PRODUCE)
def test_malformed_records_are_refused(probe: Probe) -> None:
    body = record_body(Record())
    start = body[:3]
    payloads = {
        "cut short": sized(body)[:-2],
        "negative length": varint(-5) + body,
        "key past the end": sized(start + varint(500) + b"key"),
        "value past the end": sized(start + sized(b"key") + varint(500) + b"value"),
        "negative header count": sized(body[:-1] + varint(-1)),
        "headers past the end": sized(body[:-1] + varint(3)),
        "null header key": encode_records([Record(headers=[(None, b"value")])]),
        "bytes after the last record": sized(body) + b"\0",
    }
    rows = [
        (f"{label}, {codec}", batch(codec=codec, payload=compress(payload)), Error.INVALID_RECORD)
        for codec, compress in zip(CODECS[:2], COMPRESSORS[:2], strict=True)
        for label, payload in payloads.items()
    ]
    refuse_all(probe, rows)


@differential(PRODUCE)
def test_a_topics_decompression_limit_is_kept(probe: Probe) -> None:
    topic = probe.create(configs={"max.decompressed.message.bytes": "10000"})
    for codec in codecs_of(probe)[1:]:
        for size_bytes, expect in [(9000, Error.NONE), (11_000, Error.INVALID_RECORD)]:
            data = batch([Record(bytes(size_bytes))], codec)
            probe.check(f"{size_bytes} bytes as {codec}", produce(write(topic, data)), expect)


@differential(PRODUCE)
def test_a_compacted_topic_needs_keys(probe: Probe) -> None:
    topic = probe.create(configs={"cleanup.policy": "compact"})
    keyless = Record(key=None)
    for codec in ("none", "snappy"):
        for label, records, expect in [
            ("tombstone and empty key", [Record(None), Record(key=b"")], Error.NONE),
            ("no key", [keyless], Error.INVALID_RECORD),
            ("two of four", [Record(), keyless, Record(), keyless], Error.INVALID_RECORD),
        ]:
            probe.check(f"{label}, {codec}", produce(write(topic, batch(records, codec))), expect)


@differential(PRODUCE)
def test_transactional_batches_need_a_coordinator(probe: Probe) -> None:
    topic = probe.create()
    data = batch(producer=(probe.new_producer_id(), 0, 0), flags=TRANSACTIONAL)
    unauthorised = Error.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
    probe.check("without an id", produce(write(topic, data)), unauthorised)
    with_id = produce(write(topic, data), transactional_id="id")
    probe.check("with an id", with_id, Error.NOT_ENOUGH_REPLICAS)
    probe.check("an id on a plain batch", produce(write(topic, batch()), transactional_id="id"))
