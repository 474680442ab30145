"""Fetch without a session."""

from harness.batches import CODECS, batch, batch_of_size, timed
from harness.brokers import NODE_ID
from harness.differential import differential
from harness.errors import Error
from harness.probe import Probe
from harness.replies import fetched_offsets, partition
from harness.requests import UNKNOWN_TOPIC, Topic, fetch, read
from harness.wire import FETCH, SILENT

FIRST_WITH_IDS = 13
BATCH_BYTES = 1000
# Longer than the suite waits for a reply: a fetch that uses it up counts as unanswered.
FOREVER_MS = 600_000
NO_PARTITION = Error.UNKNOWN_TOPIC_OR_PARTITION


def filled(probe: Probe, partitions: int, batches: int) -> Topic:
    """A topic whose batches each hold one record in `BATCH_BYTES`."""
    topic = probe.create(partitions)
    for index in range(partitions):
        probe.append(topic, *[batch_of_size(BATCH_BYTES)] * batches, partition=index)
    return topic


def unknown_topic_error(probe: Probe) -> Error:
    return Error.UNKNOWN_TOPIC_ID if probe.version >= FIRST_WITH_IDS else NO_PARTITION


@differential(FETCH)
def test_a_fetch_starts_with_the_batch_that_holds_its_offset(probe: Probe) -> None:
    topic = probe.create()
    probe.check("empty log", fetch(read(topic)))
    probe.check("past an empty log", fetch(read(topic, 1)), Error.OFFSET_OUT_OF_RANGE)
    probe.append(topic, timed(0, 1, 2), timed(3, 4, codec="gzip"), timed(5))
    for offset, bases in [(0, [0, 3, 5]), (2, [0, 3, 5]), (4, [3, 5]), (5, [5]), (6, [])]:
        for isolation in (0, 1):
            request = fetch(read(topic, offset), isolation_level=isolation)
            reply = probe.check(f"offset {offset}, isolation {isolation}", request)
            assert fetched_offsets(reply) == {0: bases}
    for offset in (7, 2**63 - 1, -1, -2):
        probe.check(f"offset {offset}", fetch(read(topic, offset)), Error.OFFSET_OUT_OF_RANGE)
    past = fetch(read(topic, 7), isolation_level=1)
    probe.check("past the end, committed", past, Error.OFFSET_OUT_OF_RANGE)


@differential(FETCH)
def test_each_partition_in_a_request_has_its_own_result(probe: Probe) -> None:
    topic, other = filled(probe, 4, 1), filled(probe, 1, 1)
    no_topic = unknown_topic_error(probe)
    good = [read(topic, 0, index) for index in (2, 0, 3, 1)]
    for label, reads, expect in [
        ("no topics", [], Error.NONE),
        ("in the request's order", [read(other), *good], Error.NONE),
        ("a topic in two entries", [good[0], read(other), good[1]], Error.NONE),
        ("a partition twice", [read(topic, 1), read(topic, 0)], Error.NONE),
        ("partition past the last", [read(topic, 0, 4)], NO_PARTITION),
        ("negative partition", [read(topic, 0, -1)], NO_PARTITION),
        ("unknown topic", [read(UNKNOWN_TOPIC)], no_topic),
        ("invalid name", [read(Topic("a/b", UNKNOWN_TOPIC.id))], no_topic),
        ("good beside unknown", [*good, read(UNKNOWN_TOPIC)], no_topic),
        ("good beside out of range", [read(other, 9), *good], Error.OFFSET_OUT_OF_RANGE),
    ]:
        probe.check(label, fetch(*reads), expect)
    probe.check("with a rack", fetch(good[0], rack_id="rack"))
    probe.check("with a cluster id", fetch(good[0], cluster_id="elsewhere"))


@differential(FETCH)
def test_byte_limits_are_spent_in_the_requests_order(probe: Probe) -> None:
    topic = filled(probe, 4, 3)
    order = [2, 0, 3, 1]
    plenty = 1 << 20
    # The limits for the response and for each partition, then the batches that each one gets.
    for total_bytes, each_bytes, counts in [
        (plenty, 2000, [2, 2, 2, 2]),
        (plenty, 1999, [1, 1, 1, 1]),
        (plenty, 999, [1, 0, 0, 0]),
        (plenty, 0, [1, 0, 0, 0]),
        (7000, plenty, [3, 3, 1, 0]),
        (6999, plenty, [3, 3, 0, 0]),
        (5000, 2000, [2, 2, 1, 0]),
        (1, plenty, [1, 0, 0, 0]),
        (0, 0, [1, 0, 0, 0]),
    ]:
        request = fetch(*(read(topic, 0, p, each_bytes) for p in order), max_bytes=total_bytes)
        found = fetched_offsets(probe.check(f"{total_bytes} in all, {each_bytes} each", request))
        assert [len(found[index]) for index in order] == counts

    reads = [read(topic, 3, 2, 1), read(topic, 1, 0, 1), read(topic, 0, 3, 1)]
    reply = probe.check("the first with data exceeds the limit", fetch(*reads, max_bytes=1))
    assert fetched_offsets(reply) == {2: [], 0: [1], 3: []}
    reads = [read(topic, 2, 0), read(topic, 0, 1, 999), read(topic, 1, 2)]
    reply = probe.check("one that does not fit is passed over", fetch(*reads))
    assert fetched_offsets(reply) == {0: [2], 1: [], 2: [1, 2]}


@differential(FETCH)
def test_a_negative_wait_or_minimum_counts_as_zero(probe: Probe) -> None:
    entry = read(probe.create())
    probe.check("wait", fetch(entry, min_bytes=1, max_wait_ms=-1))
    probe.check("minimum", fetch(entry, min_bytes=-1, max_wait_ms=FOREVER_MS))


@differential(FETCH)
def test_a_fetch_does_not_wait_when_it_has_something_to_say(probe: Probe) -> None:
    topic = filled(probe, 2, 1)
    idle = read(topic, 1, 1)
    for label, reads, min_bytes, expect in [
        ("no minimum", [idle], 0, Error.NONE),
        ("no partitions", [], 1, Error.NONE),
        ("exactly the minimum", [read(topic)], BATCH_BYTES, Error.NONE),
        ("the minimum, in sum", [read(topic), read(topic, 0, 1)], 2 * BATCH_BYTES, Error.NONE),
        ("an error", [idle, read(topic, 9)], 1, Error.OFFSET_OUT_OF_RANGE),
        ("only an unknown topic", [read(UNKNOWN_TOPIC)], 1, unknown_topic_error(probe)),
    ]:
        probe.check(label, fetch(*reads, min_bytes=min_bytes, max_wait_ms=FOREVER_MS), expect)


@differential(FETCH)
def test_a_fetch_waits_for_its_minimum_or_its_deadline(probe: Probe) -> None:
    topic = filled(probe, 2, 1)
    probe.check("deadline, no data", fetch(read(topic, 1), min_bytes=1, max_wait_ms=20))
    probe.check("deadline, some data", fetch(read(topic), min_bytes=9999, max_wait_ms=20))

    reads = [read(topic, 1, 0), read(topic, 1, 1)]
    waiting = probe.send(fetch(*reads, min_bytes=2 * BATCH_BYTES, max_wait_ms=FOREVER_MS))
    with Probe(probe.broker, probe.prefix) as writer:
        for index in (1, 0):
            assert probe.connection.receive(waiting, timeout_s=0.03) == SILENT
            writer.append(topic, batch_of_size(BATCH_BYTES), partition=index)
    reply = probe.receive(waiting)
    probe.compare("woken by the second write", reply)
    assert fetched_offsets(reply) == {0: [1], 1: [1]}


@differential(FETCH)
def test_deleting_a_topic_ends_the_wait_for_it(probe: Probe) -> None:
    topic = probe.create()
    waiting = probe.send(fetch(read(topic), min_bytes=1, max_wait_ms=FOREVER_MS))
    assert probe.connection.receive(waiting, timeout_s=0.03) == SILENT
    with Probe(probe.broker, probe.prefix) as admin:
        admin.delete(topic)
    # Kafka's code depends on how far the deletion has come.
    gone = {NO_PARTITION, Error.UNKNOWN_TOPIC_ID, Error.NOT_LEADER_OR_FOLLOWER}
    result = partition(probe.receive(waiting))
    probe.compare(
        "reply", result | {"error_code": result["error_code"] in gone, "current_leader": 0}
    )


@differential(FETCH)
def test_stored_codecs_are_served_at_every_version(probe: Probe) -> None:
    topic = probe.create()
    probe.append(topic, *(batch(codec=codec) for codec in CODECS))
    probe.check("the producer's choice", fetch(read(topic)))
    forced = probe.create(configs={"compression.type": "zstd"})
    probe.append(forced, batch())
    # Clients before v10 cannot read zstd, but Kafka 4.4 sends it to them all the same.
    probe.check("a zstd topic", fetch(read(forced)))


@differential(FETCH, since=9)
def test_the_current_leader_epoch_is_checked(probe: Probe) -> None:
    topic = filled(probe, 1, 1)
    for epoch, offset, expect in [
        (0, 0, Error.NONE),
        (1, 0, Error.UNKNOWN_LEADER_EPOCH),
        (1, 9, Error.UNKNOWN_LEADER_EPOCH),
        (-2, 0, Error.NONE),
    ]:
        request = fetch(read(topic, offset, current_leader_epoch=epoch))
        probe.check(f"epoch {epoch} at {offset}", request, expect)


@differential(FETCH, since=12)
def test_a_reader_past_its_epochs_end_is_told_where_it_diverged(probe: Probe) -> None:
    topic = filled(probe, 1, 2)
    for epoch, offset, expect in [
        (0, 1, Error.NONE),
        (0, 5, Error.NONE),
        (0, -1, Error.OFFSET_OUT_OF_RANGE),
        (1, 1, Error.OFFSET_OUT_OF_RANGE),
    ]:
        entry = read(topic, offset, last_fetched_epoch=epoch)
        request = fetch(entry, min_bytes=1, max_wait_ms=FOREVER_MS)
        probe.check(f"epoch {epoch} up to {offset}", request, expect)


@differential(FETCH)
def test_only_a_real_follower_may_fetch_as_one(probe: Probe) -> None:
    topic = filled(probe, 1, 1)
    for replica_id, epoch in [(-2, -1), (9, -1), (9, 0), (NODE_ID, -1)]:
        expect = Error.NOT_LEADER_OR_FOLLOWER if replica_id >= 0 else Error.NONE
        if epoch >= 0 and probe.version >= 9:
            expect = Error.UNKNOWN_LEADER_EPOCH
        state = {"replica_id": replica_id, "replica_epoch": -1}
        entry = read(topic, current_leader_epoch=epoch)
        request = fetch(entry, replica_id=replica_id, replica_state=state)
        probe.check(f"replica {replica_id}, epoch {epoch}", request, expect)


@differential(FETCH, since=FETCH.versions[-1])
def test_a_log_is_read_across_its_segments(probe: Probe) -> None:
    topic = probe.create(configs={"segment.bytes": "1048576"})
    probe.append(topic, *[batch_of_size(300_000)] * 10)
    for offset in range(11):
        probe.check(f"offset {offset}", fetch(read(topic, offset, max_bytes=1)))
    probe.compare("all", probe.stored(topic))
