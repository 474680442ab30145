"""ListOffsets and OffsetForLeaderEpoch, within one leader epoch."""

from harness.batches import CODECS, T0, Record, batch, timed
from harness.differential import differential
from harness.errors import Error
from harness.probe import Probe
from harness.replies import partition
from harness.requests import (
    EARLIEST,
    LATEST,
    UNKNOWN_TOPIC,
    Topic,
    epoch_query,
    list_offsets,
    offset_for_leader_epoch,
    time_query,
)
from harness.wire import LIST_OFFSETS, OFFSET_FOR_LEADER_EPOCH

NO_PARTITION = Error.UNKNOWN_TOPIC_OR_PARTITION
MAX_TIMESTAMP = -3
# Each special timestamp, with the first version that knows it. The last three concern tiering.
SPECIAL = {LATEST: 0, EARLIEST: 0, MAX_TIMESTAMP: 7, -4: 8, -5: 9, -6: 11}
LEADER_EPOCHS = [(0, Error.NONE), (1, Error.UNKNOWN_LEADER_EPOCH), (-2, Error.FENCED_LEADER_EPOCH)]


def offset_at(probe: Probe, topic: Topic, timestamp: int) -> int:
    reply = probe.check(f"{topic.name} at {timestamp}", list_offsets(time_query(topic, timestamp)))
    return int(partition(reply)["offset"])


@differential(LIST_OFFSETS)
def test_special_timestamps_need_their_version(probe: Probe) -> None:
    topic = probe.create(2)
    probe.append(topic, timed(10, 50, 20), timed(50, 30))
    for index, state in enumerate(["written", "empty"]):
        for timestamp, first_version in (SPECIAL | {-7: 99, -(2**63): 99}).items():
            expect = Error.NONE if probe.version >= first_version else Error.UNSUPPORTED_VERSION
            for isolation in (0, 1):
                query = time_query(topic, timestamp, index)
                request = list_offsets(query, isolation_level=isolation)
                probe.check(f"{timestamp}, {state}, isolation {isolation}", request, expect)


@differential(LIST_OFFSETS)
def test_a_time_finds_the_first_record_at_or_after_it(probe: Probe) -> None:
    topic = probe.create()
    assert offset_at(probe, topic, 0) == -1
    probe.append(topic, batch([Record(timestamp=-1)]), timed(10, 30, 20), timed(5), timed(40, 40))
    for delay_ms, offset in [(5, 1), (10, 1), (11, 2), (20, 2), (31, 5), (40, 5), (41, -1)]:
        assert offset_at(probe, topic, T0 + delay_ms) == offset
    assert offset_at(probe, topic, 0) == 1
    assert offset_at(probe, topic, 2**63 - 1) == -1


@differential(LIST_OFFSETS, since=7)
def test_times_are_found_inside_compressed_batches(probe: Probe) -> None:
    topic = probe.create()
    for number, codec in enumerate(CODECS):
        start_ms = 100 * number
        probe.append(topic, timed(start_ms, start_ms + 9, start_ms + 5, codec=codec))
        assert offset_at(probe, topic, T0 + start_ms + 1) == 3 * number + 1
        assert offset_at(probe, topic, MAX_TIMESTAMP) == 3 * number + 1


@differential(LIST_OFFSETS, since=LIST_OFFSETS.versions[-1])
def test_times_are_found_across_segments(probe: Probe) -> None:
    topic = probe.create(configs={"segment.bytes": "1048576"})
    delays_ms = [10, 20, 15, 30, 90, 40, 50, 60, 90, 70, 80, 5]
    probe.append(topic, *(batch([Record(bytes(300_000), timestamp=T0 + d)]) for d in delays_ms))
    for delay_ms in range(0, 100, 5):
        offset_at(probe, topic, T0 + delay_ms)
    assert offset_at(probe, topic, MAX_TIMESTAMP) == 4


@differential(LIST_OFFSETS)
def test_log_append_time_is_what_a_search_sees(probe: Probe) -> None:
    topic = probe.create(configs={"message.timestamp.type": "LogAppendTime"})
    probe.append(topic, timed(0, 20))
    assert offset_at(probe, topic, T0 + 10) == 0
    if probe.version >= SPECIAL[MAX_TIMESTAMP]:
        offset_at(probe, topic, MAX_TIMESTAMP)


@differential(LIST_OFFSETS)
def test_each_partition_in_a_search_has_its_own_result(probe: Probe) -> None:
    topic = probe.create(3)
    for index in range(3):
        probe.append(topic, timed(*range(index + 1)), partition=index)
    good = [time_query(topic, LATEST, index) for index in (2, 0, 1)]
    for label, queries, expect in [
        ("no topics", [], Error.NONE),
        ("several partitions", good, Error.NONE),
        ("a partition twice", [*good, time_query(topic, EARLIEST)], Error.INVALID_REQUEST),
        ("partition past the last", [time_query(topic, LATEST, 3)], NO_PARTITION),
        ("negative partition", [time_query(topic, LATEST, -1)], NO_PARTITION),
        ("invalid name", [time_query(Topic("a/b", None), LATEST)], NO_PARTITION),
        ("good beside unknown", [time_query(UNKNOWN_TOPIC, T0), *good], NO_PARTITION),
    ]:
        probe.check(label, list_offsets(*queries), expect)
    for replica_id in (-2, 0, 9):
        probe.check(f"replica {replica_id}", list_offsets(*good, replica_id=replica_id))
    probe.check("no timeout", list_offsets(time_query(topic, T0), timeout_ms=0))


@differential(LIST_OFFSETS, since=4)
def test_a_search_checks_the_current_leader_epoch(probe: Probe) -> None:
    topic = probe.create()
    for epoch, expect in LEADER_EPOCHS:
        query = time_query(topic, LATEST, current_leader_epoch=epoch)
        probe.check(f"epoch {epoch}", list_offsets(query), expect)


@differential(OFFSET_FOR_LEADER_EPOCH)
def test_the_current_epoch_ends_where_the_log_does(probe: Probe) -> None:
    topic = probe.create(2)
    probe.append(topic, timed(0, 1, 2))
    for index, state in enumerate(["written", "empty"]):
        for epoch in (-2, -1, 0, 1):
            request = offset_for_leader_epoch(epoch_query(topic, epoch, index))
            probe.check(f"epoch {epoch}, {state}", request)


@differential(OFFSET_FOR_LEADER_EPOCH)
def test_each_partition_in_an_epoch_query_has_its_own_result(probe: Probe) -> None:
    topic = probe.create(2)
    probe.append(topic, batch())
    good = [epoch_query(topic, 0, index) for index in (1, 0)]
    for label, queries, expect in [
        ("no topics", [], Error.NONE),
        ("several partitions", good, Error.NONE),
        ("a partition twice", [*good, epoch_query(topic, 1)], Error.NONE),
        ("partition past the last", [epoch_query(topic, 0, 2)], NO_PARTITION),
        ("negative partition", [epoch_query(topic, 0, -1)], NO_PARTITION),
        ("good beside unknown", [epoch_query(UNKNOWN_TOPIC, 0), *good], NO_PARTITION),
    ]:
        probe.check(label, offset_for_leader_epoch(*queries), expect)
    for replica_id in (-2, 9):
        probe.check(f"replica {replica_id}", offset_for_leader_epoch(*good, replica_id=replica_id))
    for epoch, expect in LEADER_EPOCHS:
        query = epoch_query(topic, 0, current_leader_epoch=epoch)
        probe.check(f"current epoch {epoch}", offset_for_leader_epoch(query), expect)
