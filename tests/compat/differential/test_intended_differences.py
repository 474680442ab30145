"""Where Klamm means to differ from Kafka. Each test asserts what both brokers do.

Those that need a restart are in test_restart.py.
"""

import re
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from zstandard import ZstdCompressor

from harness.batches import Record, batch, encode_records, record_body, sized, varint
from harness.brokers import Broker, Klamm
from harness.errors import Error
from harness.probe import Probe
from harness.replies import errors
from harness.requests import (
    Topic,
    api_versions,
    create_topics,
    metadata,
    new_topic,
    produce,
    write,
)
from harness.transcript import DECOMPRESSION_LIMIT
from harness.waiting import wait_for
from harness.wire import PRODUCE, SERVED, SILENT

from .test_produce_validation import with_length

MIB = 1 << 20
TWO = [Record(), Record()]
BODY = record_body(Record())


@pytest.fixture(params=["kafka", "subject"])
def either(request: pytest.FixtureRequest, prefix: str) -> Iterator[Probe]:
    with Probe(request.getfixturevalue(request.param), prefix) as probe:
        yield probe


def is_klamm(probe: Probe) -> bool:
    return isinstance(probe.broker, Klamm)


def test_klamm_advertises_only_the_apis_that_it_serves(either: Probe) -> None:
    advertised = {each["api_key"] for each in either.call(api_versions())["api_keys"]}
    served = {api.key for api in SERVED}
    assert advertised == served if is_klamm(either) else advertised > served


def test_klamm_takes_writes_as_soon_as_a_topic_is_created(either: Probe) -> None:
    seen = set()
    for _ in range(10):
        name = either.new_name()
        topic = Topic(name, either.call(create_topics(new_topic(name, 4)))["topics"][0]["topic_id"])
        seen |= errors(either.call(produce(*(write(topic, batch(), p) for p in range(4)))))
    # Whether Kafka is ready is a race, so it may also pass without an error.
    not_ready = {Error.NOT_LEADER_OR_FOLLOWER, Error.UNKNOWN_TOPIC_ID}
    assert seen <= (set() if is_klamm(either) else not_ready)


def test_klamm_describes_a_topic_to_the_request_that_creates_it(either: Probe) -> None:
    reply = either.call(metadata(either.new_name(), allow_auto_topic_creation=True))
    assert errors(reply) == (set() if is_klamm(either) else {Error.UNKNOWN_TOPIC_OR_PARTITION})


def test_klamm_stores_both_batches_of_a_partition_that_is_named_twice(either: Probe) -> None:
    topic = either.create()
    assert not errors(either.call(produce(write(topic, batch()), write(topic, batch(TWO)))))
    assert either.end_offset(topic) == (3 if is_klamm(either) else 2)


def test_klamm_names_the_fault_in_an_impossible_batch_length(either: Probe) -> None:
    topic = either.create()
    for data, error in [
        (with_length(batch(), 30)[:42], Error.CORRUPT_MESSAGE),
        (with_length(batch(), 2**31 - 1), Error.INVALID_RECORD),
    ]:
        expected = error if is_klamm(either) else Error.UNKNOWN_SERVER_ERROR
        assert errors(either.call(produce(write(topic, data)))) == {expected}


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(batch(TWO, payload=encode_records(TWO, [0, 0])), id="repeated offset delta"),
        pytest.param(batch(TWO, payload=encode_records(TWO, [0, 5])), id="offset delta too high"),
        pytest.param(batch(TWO, payload=encode_records(TWO, [1, 0])), id="offset deltas reversed"),
        pytest.param(batch(payload=encode_records([Record()], [-1])), id="negative offset delta"),
        pytest.param(
            batch(codec="zstd", payload=ZstdCompressor().compress(varint(len(BODY) + 5) + BODY)),
            id="compressed record shorter than its length",
        ),
        pytest.param(
            batch(codec="zstd", payload=ZstdCompressor().compress(varint(len(BODY) - 5) + BODY)),
            id="compressed record longer than its length",
        ),
    ],
)
def test_klamm_refuses_wrong_lengths_and_offset_deltas(either: Probe, data: bytes) -> None:
    reply = either.call(produce(write(either.create(), data)))
    assert errors(reply) == ({Error.INVALID_RECORD} if is_klamm(either) else set())


def gibibyte_of_zeros() -> bytes:
    value_bytes = 1024 * MIB
    start = BODY[:3] + sized(None) + varint(value_bytes)
    no_headers = varint(0)
    stream = ZstdCompressor(level=1).compressobj()
    pieces = [varint(len(start) + value_bytes + 1), start, *[bytes(MIB)] * 1024, no_headers]
    return batch(codec="zstd", payload=b"".join(map(stream.compress, pieces)) + stream.flush())


def test_klamm_limits_decompression_by_default(either: Probe) -> None:
    trial = either.call(create_topics(new_topic(either.new_name()), validate_only=True))
    defaults = {each["name"]: each["value"] for each in trial["topics"][0]["configs"]}
    assert int(defaults[DECOMPRESSION_LIMIT]) == (64 * MIB if is_klamm(either) else 2**31 - 9)
    reply = either.call(produce(write(either.create(), gibibyte_of_zeros())))
    assert errors(reply) == ({Error.INVALID_RECORD} if is_klamm(either) else set())


def test_klamm_answers_a_produce_with_null_records(either: Probe) -> None:
    topic = either.create()
    for version in PRODUCE.versions:
        pending = either.send(produce(write(topic, None)), version)
        if is_klamm(either):
            assert errors(either.receive(pending)), f"v{version}"
        else:
            assert either.receive(pending, timeout_s=0.2) == SILENT, f"v{version}"


def test_klamm_starts_a_never_written_partition_only_at_sequence_0(either: Probe) -> None:
    topic, producer_id = either.create(), either.new_producer_id()
    second, first = (produce(write(topic, batch(producer=(producer_id, 0, n)))) for n in (1, 0))
    outcomes = [errors(either.call(request)) for request in (second, first)]
    refused = {Error.OUT_OF_ORDER_SEQUENCE_NUMBER}
    # Kafka takes the batch that overtook the first, and then has no place for the first.
    assert outcomes == ([refused, set()] if is_klamm(either) else [set(), refused])


def peak_memory_bytes(broker: Broker) -> int:
    status = Path(f"/proc/{broker.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+) kB", status)[0]) * 1024


@pytest.mark.parametrize("role", ["kafka", "subject"])
def test_klamm_serves_on_while_forty_huge_frames_are_announced(
    new_broker: Callable[..., Broker], role: str
) -> None:
    # A broker of its own, since Kafka is of no use afterwards.
    with new_broker(role, "huge-frames") as broker, ExitStack() as connections:
        for _ in range(40):
            stalled = socket.create_connection(("127.0.0.1", broker.port))
            with suppress(ConnectionError):
                connections.enter_context(stalled).sendall(struct.pack(">i", 100_000_000) + b"\0")
        if not isinstance(broker, Klamm):
            wait_for("Kafka's heap to run out", lambda: "OutOfMemory" in broker.log.read_text())
            return
        with Probe(broker, "small") as probe:
            topic = probe.create()
            probe.append(topic, batch())
            assert len(probe.stored(topic)) == 1
            assert not errors(probe.call(metadata(topic.name)))
        assert peak_memory_bytes(broker) < 512 * MIB
