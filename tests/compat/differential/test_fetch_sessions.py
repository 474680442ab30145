"""Incremental fetch sessions."""

from typing import Any

from harness.batches import batch
from harness.differential import differential
from harness.errors import Error
from harness.probe import Outcome, Probe
from harness.replies import fetched_offsets
from harness.requests import UNKNOWN_TOPIC, Entry, Topic, fetch, read
from harness.wire import FETCH, SILENT, Fields

from .test_fetch import FIRST_WITH_IDS, FOREVER_MS, NO_PARTITION, filled, unknown_topic_error

NOT_FOUND = Error.FETCH_SESSION_ID_NOT_FOUND
WRONG_EPOCH = Error.INVALID_FETCH_SESSION_EPOCH


class Session:
    def __init__(self, probe: Probe, *reads: Entry, expect: Outcome = Error.NONE, **fields: Any):
        self.probe = probe
        self.id = probe.check("open", fetch(*reads, session_epoch=0, **fields), expect)[
            "session_id"
        ]
        assert self.id != 0, "the broker opened no session"
        self.epoch = 0

    def next_position(self) -> Fields:
        self.epoch += 1
        return {"session_id": self.id, "session_epoch": self.epoch}

    def step(
        self, label: str, *reads: Entry, expect: Outcome = Error.NONE, **fields: Any
    ) -> dict[int, list[int]]:
        request = fetch(*reads, **self.next_position(), **fields)
        return fetched_offsets(self.probe.check(label, request, expect))


def forgetting(topic: Topic, *partitions: int) -> Fields:
    entry = {"topic": topic.name, "topic_id": topic.id, "partitions": list(partitions)}
    return {"forgotten_topics_data": [entry]}


@differential(FETCH, since=7)
def test_an_incremental_reply_holds_only_what_changed(probe: Probe) -> None:
    topic = probe.create(3)
    session = Session(probe, read(topic, 0, 0), read(topic, 0, 1))
    assert session.step("nothing new") == {}
    probe.append(topic, batch(), partition=1)
    assert session.step("a write") == {1: [0]}
    assert session.step("the same offset again") == {1: [0]}
    assert session.step("moved on", read(topic, 1, 1)) == {}
    assert session.step("an empty partition added", read(topic, 0, 2)) == {2: []}
    assert session.step("moved back", read(topic, 0, 1)) == {1: [0]}
    assert session.step("forgotten", **forgetting(topic, 1)) == {}
    assert session.step("forgotten, never known", **forgetting(UNKNOWN_TOPIC, 0)) == {}
    assert session.step("added and forgotten", read(topic, 0, 1), **forgetting(topic, 1)) == {}
    assert session.step("added again", read(topic, 1, 1)) == {1: []}


@differential(FETCH, since=7)
def test_partitions_take_turns_when_the_response_is_full(probe: Probe) -> None:
    topic = filled(probe, 3, 2)
    session = Session(probe, *(read(topic, 0, index) for index in range(3)), max_bytes=1)
    served = [list(session.step(f"turn {turn}", max_bytes=1)) for turn in range(4)]
    assert served == [[0], [1], [2], [0]]


@differential(FETCH, since=7)
def test_a_moved_watermark_is_reported_even_without_room_for_data(probe: Probe) -> None:
    topic = probe.create(2)
    session = Session(probe, read(topic, 0, 0), read(topic, 0, 1))
    for index in (0, 1):
        probe.append(topic, batch(), partition=index)
    assert session.step("room for one", max_bytes=1) == {0: [0], 1: []}


@differential(FETCH, since=7)
def test_session_ids_and_epochs_are_checked(probe: Probe) -> None:
    entry = read(probe.create())
    session = Session(probe, entry)
    for label, session_id, epoch, expect in [
        ("an epoch ahead", session.id, 2, WRONG_EPOCH),
        ("a negative epoch", session.id, -2, WRONG_EPOCH),
        ("the right epoch, after wrong ones", session.id, 1, Error.NONE),
        ("an epoch again", session.id, 1, WRONG_EPOCH),
        ("an unknown id", session.id ^ 0x5555_5555, 1, NOT_FOUND),
        ("an epoch without an id", 0, 1, NOT_FOUND),
        ("closing an unknown id", session.id ^ 0x5555_5555, -1, Error.NONE),
        ("closing", session.id, -1, Error.NONE),
        ("after closing", session.id, 2, NOT_FOUND),
    ]:
        probe.check(label, fetch(entry, session_id=session_id, session_epoch=epoch), expect)


@differential(FETCH, since=7)
def test_a_session_outlives_its_connection_until_it_is_replaced(probe: Probe) -> None:
    topic = probe.create()
    old = Session(probe, read(topic))
    for attempt in range(4):
        probe.reconnect()
        old.step(f"on new connection {attempt}")
    Session(probe, read(topic), session_id=old.id)
    old.step("after its replacement", expect=NOT_FOUND)


@differential(FETCH, since=7)
def test_a_session_may_start_without_partitions(probe: Probe) -> None:
    assert Session(probe).step("the first one added", read(probe.create())) == {0: []}


@differential(FETCH, since=7)
def test_a_session_that_forgets_its_last_partition_ends(probe: Probe) -> None:
    topic = probe.create()
    session = Session(probe, read(topic))
    session.step("the last one forgotten", **forgetting(topic, 0))
    session.step("afterwards", expect=NOT_FOUND)


@differential(FETCH, since=7)
def test_a_partitions_error_is_repeated_until_it_is_mended(probe: Probe) -> None:
    topic = probe.create()
    out_of_range = Error.OFFSET_OUT_OF_RANGE
    session = Session(probe, read(topic, 5), expect=out_of_range)
    session.step("still out of range", expect=out_of_range)
    assert session.step("mended", read(topic, 0)) == {0: []}
    session.step("no such partition", read(topic, 0, 7), expect=NO_PARTITION)
    session.step("still no such partition", expect=NO_PARTITION)
    session.step("forgotten", **forgetting(topic, 7))
    session.step("no such topic", read(UNKNOWN_TOPIC), expect=unknown_topic_error(probe))
    session.step("still no such topic", expect=unknown_topic_error(probe))


@differential(FETCH, since=7)
def test_an_incremental_fetch_that_lists_nothing_still_waits(probe: Probe) -> None:
    topic = probe.create(2)
    session = Session(probe, read(topic, 0, 0), read(topic, 0, 1))
    assert session.step("until its deadline", min_bytes=1, max_wait_ms=20) == {}
    waiting = probe.send(fetch(**session.next_position(), min_bytes=1, max_wait_ms=FOREVER_MS))
    assert probe.connection.receive(waiting, timeout_s=0.03) == SILENT
    with Probe(probe.broker, probe.prefix) as writer:
        writer.append(topic, batch(), partition=1)
    probe.compare("until a write", probe.receive(waiting))


@differential(FETCH, since=7)
def test_a_session_keeps_to_names_or_to_ids(probe: Probe) -> None:
    session = Session(probe, read(probe.create()))
    other_kind = FIRST_WITH_IDS - 1 if probe.version >= FIRST_WITH_IDS else FIRST_WITH_IDS
    request = fetch(**session.next_position())
    probe.check("the other kind", request, Error.FETCH_SESSION_TOPIC_ID_ERROR, other_kind)


@differential(FETCH, since=7)
def test_a_session_notices_that_its_topic_was_replaced(probe: Probe) -> None:
    old = probe.create()
    session = Session(probe, read(old))
    probe.delete(old)
    session.step("deleted", expect=NO_PARTITION)
    probe.append(probe.create(name=old.name), batch())
    by_id = probe.version >= FIRST_WITH_IDS
    session.step("created again", expect=Error.INCONSISTENT_TOPIC_ID if by_id else Error.NONE)
