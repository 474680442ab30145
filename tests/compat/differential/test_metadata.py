"""Metadata, with the creation of topics on first use."""

from harness.brokers import DEFAULT_PARTITIONS
from harness.differential import differential
from harness.errors import Error
from harness.probe import Probe
from harness.replies import errors, partitions
from harness.requests import UNKNOWN_TOPIC, metadata
from harness.waiting import wait_for
from harness.wire import CLOSED, METADATA

INVALID_NAMES = ["", ".", "..", "a/b", "../up", "a b", "ü", "nul\0", "x" * 250]


@differential(METADATA)
def test_named_topics_are_described(probe: Probe) -> None:
    one, three = probe.create().name, probe.create(3).name
    probe.check("one topic", metadata(one))
    probe.check("two topics", metadata(three, one))
    probe.check("a name twice", metadata(one, one))
    probe.check("topic operations", metadata(one, include_topic_authorized_operations=True))
    probe.check("cluster operations", metadata(one, include_cluster_authorized_operations=True))


@differential(METADATA)
def test_an_empty_list_means_all_topics_only_in_v0(probe: Probe) -> None:
    name = probe.create().name
    if probe.version > 0:
        assert probe.check("empty list", metadata())["topics"] == []
    reply = probe.call(metadata(topics=[] if probe.version == 0 else None))
    reply["topics"] = [topic for topic in reply["topics"] if topic["name"] == name]
    probe.compare("all topics", reply)
    assert reply["topics"]


@differential(METADATA, until=0)
def test_a_null_list_is_malformed_in_v0(probe: Probe) -> None:
    probe.check("null list", metadata(topics=None), CLOSED)


@differential(METADATA)
def test_invalid_names_are_refused(probe: Probe) -> None:
    for name in INVALID_NAMES:
        for create in (True, False):
            request = metadata(name, allow_auto_topic_creation=create)
            probe.check(f"{name!r}, create={create}", request, Error.INVALID_TOPIC)
    probe.check("beside a valid one", metadata("a/b", probe.create().name), Error.INVALID_TOPIC)


@differential(METADATA, since=4)
def test_nothing_is_created_without_the_flag(probe: Probe) -> None:
    name = probe.new_name()
    unknown = Error.UNKNOWN_TOPIC_OR_PARTITION
    probe.check("first", metadata(name), unknown)
    # Creations keep their order, so this one would follow any that the request caused.
    known = probe.create().name
    probe.check("again, beside a known topic", metadata(name, known), unknown)
    probe.check("operations", metadata(name, include_topic_authorized_operations=True), unknown)
    probe.check("an internal topic", metadata("__consumer_offsets"), unknown)
    probe.check("the metadata log", metadata("__cluster_metadata"), unknown)


@differential(METADATA)
def test_an_unknown_topic_is_created_with_the_defaults(probe: Probe) -> None:
    # Below v4 there is no flag, and creation is implied.
    request = metadata(probe.new_name(), allow_auto_topic_creation=True)
    wait_for("the topic", lambda: not errors(probe.call(request)))
    assert len(partitions(probe.check("once it exists", request))) == DEFAULT_PARTITIONS


@differential(METADATA, since=12)
def test_topics_are_found_by_id(probe: Probe) -> None:
    topic, other = probe.create(2), probe.create()
    by_id = {"topic_id": topic.id, "name": None}
    unknown = {"topic_id": UNKNOWN_TOPIC.id, "name": None}
    for label, topics, expect in [
        ("known", [by_id], Error.NONE),
        ("twice", [by_id, by_id], Error.NONE),
        ("with an empty name", [by_id | {"name": ""}], Error.NONE),
        ("with another topic's name", [by_id | {"name": other.name}], Error.NONE),
        ("beside a name", [by_id, {"name": other.name}], Error.NONE),
        ("unknown", [unknown], Error.UNKNOWN_TOPIC_ID),
        ("known and unknown", [unknown, by_id], Error.UNKNOWN_TOPIC_ID),
    ]:
        probe.check(label, metadata(topics=topics, allow_auto_topic_creation=True), expect)


@differential(METADATA, since=10, until=11)
def test_ids_are_refused_before_v12(probe: Probe) -> None:
    topic = probe.create()
    for name in (None, topic.name):
        request = metadata(topics=[{"topic_id": topic.id, "name": name}])
        probe.check(f"name={name}", request, Error.INVALID_REQUEST)
