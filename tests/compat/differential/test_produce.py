"""Produce: addressing, acknowledgements and what gets stored."""

from kafka.codec import snappy_encode
from zstandard import ZstdCompressor

from harness.batches import (
    CODECS,
    COMPRESSORS,
    LOG_APPEND_TIME,
    T0,
    Record,
    batch,
    batch_of_size,
    encode_records,
    timed,
)
from harness.differential import differential
from harness.errors import Error
from harness.probe import Probe
from harness.replies import partition
from harness.requests import UNKNOWN_TOPIC, Topic, fetch, metadata, produce, read, write
from harness.wire import CLOSED, PRODUCE

FIRST_WITH_ZSTD = 7
FIRST_WITH_IDS = 13
MINUTE_MS = 60_000

VARIED = [
    Record(),
    Record(None, timestamp=T0 + 5),
    Record(key=None, timestamp=T0 - 5),
    Record(b"", b""),
    Record(None, None),
    Record(headers=[(b"a", b"1"), (b"a", b"2"), (b"null", None), (b"", b"")]),
    Record(bytes(range(256)) * 300),
]


def codecs_of(probe: Probe) -> list[str]:
    return [codec for codec in CODECS if codec != "zstd" or probe.version >= FIRST_WITH_ZSTD]


@differential(PRODUCE)
def test_batches_are_stored_as_sent_but_for_offset_and_epoch(probe: Probe) -> None:
    topic = probe.create()
    plain = encode_records(VARIED)
    sent = {codec: batch(VARIED, codec) for codec in codecs_of(probe)}
    sent["raw snappy"] = batch(VARIED, "snappy", payload=snappy_encode(plain, False))
    sent["any leader epoch"] = batch(VARIED, leader_epoch=77)
    if probe.version >= FIRST_WITH_ZSTD:
        sizeless = ZstdCompressor(write_content_size=False).compress(plain)
        sent["zstd without a content size"] = batch(VARIED, "zstd", payload=sizeless)
    for label, data in sent.items():
        offset = partition(probe.check(label, produce(write(topic, data))))["base_offset"]
        stored = partition(probe.call(fetch(read(topic, offset))))["records"]
        assert stored == offset.to_bytes(8) + data[8:12] + bytes(4) + data[16:], label


@differential(PRODUCE)
def test_a_compressed_stream_may_have_several_frames(probe: Probe) -> None:
    topic = probe.create()
    plain = encode_records([Record()] * 4)
    for codec in sorted({"gzip", "zstd"}.intersection(codecs_of(probe))):
        compress = COMPRESSORS[CODECS.index(codec)]
        data = batch([Record()] * 4, codec, payload=compress(plain[:20]) + compress(plain[20:]))
        probe.check(codec, produce(write(topic, data)))


@differential(PRODUCE, until=FIRST_WITH_ZSTD - 1)
def test_zstd_needs_v7(probe: Probe) -> None:
    topic = probe.create(2)
    request = produce(write(topic, batch(codec="zstd")), write(topic, batch(), 1))
    probe.check("zstd beside plain", request, Error.UNSUPPORTED_COMPRESSION_TYPE)


@differential(PRODUCE)
def test_a_topic_with_a_codec_stores_every_batch_in_it(probe: Probe) -> None:
    for wanted in ["uncompressed", *CODECS[1:]]:
        topic = probe.create(configs={"compression.type": wanted})
        for codec in codecs_of(probe):
            probe.check(f"{codec} to {wanted}", produce(write(topic, batch(VARIED, codec))))
        stored = probe.stored(topic)
        probe.compare(f"stored as {wanted}", stored)
        assert {each["codec"] for each in stored} == {wanted.replace("uncompressed", "none")}


@differential(PRODUCE)
def test_each_partition_in_a_request_has_its_own_result(probe: Probe) -> None:
    topic, other = probe.create(4), probe.create()
    no_partition = Error.UNKNOWN_TOPIC_OR_PARTITION
    no_topic = Error.UNKNOWN_TOPIC_ID if probe.version >= FIRST_WITH_IDS else no_partition
    good = [write(topic, timed(*range(p + 1)), p) for p in (2, 0, 3, 1)]
    damaged = write(other, batch()[:-1] + b"?")
    for label, writes, expect in [
        ("no topics", [], Error.NONE),
        ("several partitions and topics", [*good, write(other, batch())], Error.NONE),
        ("a topic in two entries", [good[0], write(other, batch()), good[1]], Error.NONE),
        ("partition past the last", [write(topic, batch(), 4)], no_partition),
        ("negative partition", [write(topic, batch(), -1)], no_partition),
        ("unknown topic", [write(UNKNOWN_TOPIC, batch())], no_topic),
        ("invalid name", [write(Topic("a/b", UNKNOWN_TOPIC.id), batch())], no_topic),
        ("no name and no id", [write(Topic("", None), batch())], no_topic),
        ("good beside unknown", [write(UNKNOWN_TOPIC, batch()), *good], no_topic),
        ("good beside damaged", [damaged, *good], Error.CORRUPT_MESSAGE),
    ]:
        probe.check(label, produce(*writes), expect)
    probe.check("Produce creates no topic", metadata(UNKNOWN_TOPIC.name), no_partition)
    probe.compare("stored", [probe.stored(topic, p) for p in range(4)] + [probe.stored(other)])


@differential(PRODUCE)
def test_acks_are_0_1_or_all(probe: Probe) -> None:
    topic = probe.create()
    entry = write(topic, batch())
    probe.send(produce(entry, acks=0))
    assert partition(probe.check("1, after 0", produce(entry, acks=1)))["base_offset"] == 1
    probe.check("all", produce(entry, acks=-1))
    probe.check("no timeout", produce(entry, acks=1, timeout_ms=0))
    probe.check("negative timeout", produce(entry, acks=1, timeout_ms=-1))
    for acks in (2, -2):
        probe.check(str(acks), produce(entry, acks=acks), Error.INVALID_REQUIRED_ACKS)
    both = {Error.INVALID_REQUIRED_ACKS, Error.UNKNOWN_TOPIC_OR_PARTITION}
    probe.check("2, one unknown", produce(entry, write(topic, batch(), 9), acks=2), both)
    probe.compare("stored", probe.stored(topic))


@differential(PRODUCE)
def test_an_error_under_acks_0_closes_the_connection(probe: Probe) -> None:
    topic = probe.create()
    for label, entries in {
        "unknown topic": [write(UNKNOWN_TOPIC, batch())],
        "damaged batch": [write(topic, batch()[:-1] + b"?")],
        "good beside unknown": [write(topic, batch()), write(topic, batch(), 9)],
    }.items():
        probe.check(label, produce(*entries, acks=0), CLOSED)
    probe.check("the good one was stored", produce(write(topic, batch())))


@differential(PRODUCE)
def test_a_minimum_of_replicas_is_capped_by_the_topics_copies(probe: Probe) -> None:
    topic = probe.create(configs={"min.insync.replicas": "2"})
    for acks in (1, -1):
        probe.check(f"acks={acks}", produce(write(topic, batch()), acks=acks))


@differential(PRODUCE)
def test_the_size_limit_applies_to_the_batch_as_stored(probe: Probe) -> None:
    default = probe.create()
    small = probe.create(configs={"max.message.bytes": "1000"})
    inflating = probe.create(1, {"max.message.bytes": "1000", "compression.type": "uncompressed"})
    short = probe.create(1, {"max.message.bytes": "2000000", "segment.bytes": "1048576"})
    squeezed = batch([Record(bytes(5000))], "gzip")
    for label, topic, data, expect in [
        ("at the default", default, batch_of_size(1_048_588), Error.NONE),
        ("over the default", default, batch_of_size(1_048_589), Error.MESSAGE_TOO_LARGE),
        ("at the topic's", small, batch_of_size(1000), Error.NONE),
        ("over the topic's", small, batch_of_size(1001), Error.MESSAGE_TOO_LARGE),
        ("under it when compressed", small, squeezed, Error.NONE),
        ("over it once stored", inflating, squeezed, Error.MESSAGE_TOO_LARGE),
        ("over a segment", short, batch_of_size(1_100_000), Error.RECORD_LIST_TOO_LARGE),
    ]:
        probe.check(label, produce(write(topic, data)), expect)


@differential(PRODUCE)
def test_create_times_are_kept_within_the_topics_bounds(probe: Probe) -> None:
    default = probe.create()
    strict = probe.create(configs={"message.timestamp.before.max.ms": str(120 * MINUTE_MS)})
    # T0 is an hour ago, and by default a record may be an hour ahead.
    for codec in ("none", "gzip"):
        for label, topic, minutes, expect in [
            ("a day ago", default, [-1440], Error.NONE),
            ("half an hour ahead", default, [90], Error.NONE),
            ("three hours ahead", default, [240], Error.INVALID_TIMESTAMP),
            ("two of three ahead", default, [240, 0, 300], Error.INVALID_TIMESTAMP),
            ("within the past bound", strict, [0], Error.NONE),
            ("before the past bound", strict, [0, -120], Error.INVALID_TIMESTAMP),
        ]:
            data = timed(*(each * MINUTE_MS for each in minutes), codec=codec)
            probe.check(f"{label}, {codec}", produce(write(topic, data)), expect)
        probe.check("no time", produce(write(strict, batch([Record(timestamp=-1)], codec))))
        claimed = produce(write(default, batch(codec=codec, flags=LOG_APPEND_TIME)))
        probe.check(f"the broker's type, {codec}", claimed)
    probe.compare("stored", [probe.stored(default), probe.stored(strict)])


@differential(PRODUCE)
def test_a_wrong_maximum_timestamp_is_corrected(probe: Probe) -> None:
    topic = probe.create()
    records = [Record(), Record(timestamp=T0 + 9), Record(timestamp=T0 + 3)]
    for codec in ("none", "lz4"):
        for claimed in (-1, T0, T0 + 99):
            data = batch(records, codec, max_timestamp=claimed)
            probe.check(f"{claimed}, {codec}", produce(write(topic, data)))
    probe.compare("stored", probe.stored(topic))


@differential(PRODUCE)
def test_log_append_time_replaces_the_producers(probe: Probe) -> None:
    topic = probe.create(configs={"message.timestamp.type": "LogAppendTime"})
    batches = [timed(0, 600 * MINUTE_MS, codec=codec) for codec in codecs_of(probe)]
    replies = [
        partition(probe.check(f"batch {number}", produce(write(topic, data))))
        for number, data in enumerate(batches)
    ]
    claimed = produce(write(topic, batch(flags=LOG_APPEND_TIME)))
    probe.check("already of the broker's type", claimed, Error.INVALID_TIMESTAMP)
    stored = probe.stored(topic)
    probe.compare("stored", stored)
    assert [r["log_append_time_ms"] for r in replies] == [b["max_timestamp"] for b in stored]
