"""DeleteTopics, and what is left after it."""

from harness.batches import batch
from harness.differential import differential
from harness.errors import Error
from harness.probe import Probe
from harness.requests import (
    LATEST,
    UNKNOWN_TOPIC,
    delete_topics,
    fetch,
    list_offsets,
    metadata,
    produce,
    read,
    time_query,
    write,
)
from harness.wire import DELETE_TOPICS

UNKNOWN = Error.UNKNOWN_TOPIC_OR_PARTITION


@differential(DELETE_TOPICS)
def test_topics_are_deleted_by_name(probe: Probe) -> None:
    first, second, kept = probe.create(2), probe.create(), probe.create()
    probe.check("no topics", delete_topics())
    probe.check("one", delete_topics(first.name))
    probe.check("again", delete_topics(first.name), UNKNOWN)
    probe.check("invalid names", delete_topics("", "a/b", ".."), UNKNOWN)
    probe.check("a name twice", delete_topics(kept.name, kept.name), Error.INVALID_REQUEST)
    probe.check("known and unknown", delete_topics(UNKNOWN_TOPIC.name, second.name), UNKNOWN)
    probe.wait_until_gone(second)
    probe.check("what is left", metadata(first.name, second.name, kept.name), UNKNOWN)


@differential(DELETE_TOPICS, since=6)
def test_topics_are_deleted_by_id(probe: Probe) -> None:
    topic = probe.create()
    by_id, by_name = {"topic_id": topic.id}, {"name": topic.name}
    for label, topics, expect in [
        ("neither name nor id", [{}], Error.INVALID_REQUEST),
        ("both in one entry", [by_id | by_name], Error.INVALID_REQUEST),
        ("both in two entries", [by_id, by_name], Error.INVALID_REQUEST),
        ("an id twice", [by_id, by_id], Error.INVALID_REQUEST),
        ("unknown", [{"topic_id": UNKNOWN_TOPIC.id}], Error.UNKNOWN_TOPIC_ID),
        ("known", [by_id], Error.NONE),
        ("again", [by_id], Error.UNKNOWN_TOPIC_ID),
    ]:
        probe.check(label, delete_topics(topics=topics), expect)


@differential(DELETE_TOPICS)
def test_a_recreated_topic_keeps_nothing_of_the_old(probe: Probe) -> None:
    old = probe.create(2, {"max.message.bytes": "100"})
    first_write = batch(producer=(probe.new_producer_id(), 0, 0))
    probe.append(old, batch(), first_write)
    probe.check("delete", delete_topics(old.name))
    probe.wait_until_gone(old)
    probe.check("produce by name", produce(write(old, batch())), UNKNOWN, version=12)
    probe.check("list offsets", list_offsets(time_query(old, LATEST)), UNKNOWN)

    new = probe.create(name=old.name)
    assert new.id != old.id
    probe.check("metadata", metadata(new.name))
    by_old_id = metadata(topics=[{"topic_id": old.id, "name": None}])
    for request in (by_old_id, produce(write(old, batch())), fetch(read(old))):
        probe.check(f"{request.api.name} by the old id", request, Error.UNKNOWN_TOPIC_ID)
    probe.check("the old second partition", fetch(read(new, 0, 1)), UNKNOWN)
    probe.check("the log is empty", fetch(read(new)))
    probe.check("no duplicate of the old log", produce(write(new, first_write)))
    assert probe.end_offset(new) == 1
