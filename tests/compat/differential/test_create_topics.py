"""CreateTopics."""

from harness.brokers import DEFAULT_PARTITIONS, NODE_ID
from harness.differential import differential
from harness.errors import Error
from harness.probe import Probe
from harness.replies import errors, partitions
from harness.requests import Assignments, create_topics, metadata, new_topic
from harness.waiting import wait_for
from harness.wire import CREATE_TOPICS, Fields

from .test_metadata import INVALID_NAMES

HERE = [NODE_ID]


def described(probe: Probe, name: str) -> Fields:
    wait_for(f"topic {name}", lambda: not errors(probe.call(metadata(name))))
    return probe.check(f"metadata of {name}", metadata(name))


def assert_absent(probe: Probe, name: str) -> None:
    # Creations keep their order: once this topic shows, any earlier one does.
    probe.create()
    probe.check(f"{name} does not exist", metadata(name), Error.UNKNOWN_TOPIC_OR_PARTITION)


@differential(CREATE_TOPICS)
def test_topics_get_the_partitions_asked_for(probe: Probe) -> None:
    for label, count, copies, assignments, expected in [
        ("explicit", 3, 1, [], 3),
        ("default partitions", -1, 1, [], DEFAULT_PARTITIONS),
        ("default copies", 1, -1, [], 1),
        ("assigned", -1, -1, [(0, HERE), (1, HERE), (2, HERE)], 3),
        ("assigned out of order", -1, -1, [(1, HERE), (0, HERE)], 2),
    ]:
        name = probe.new_name()
        probe.check(label, create_topics(new_topic(name, count, copies, None, assignments)))
        assert len(partitions(described(probe, name))) == expected


@differential(CREATE_TOPICS)
def test_impossible_layouts_are_refused(probe: Probe) -> None:
    name = probe.new_name()
    rows: list[tuple[str, int, int, Assignments, Error]] = [
        ("no partitions", 0, 1, [], Error.INVALID_PARTITIONS),
        ("negative partitions", -2, 1, [], Error.INVALID_PARTITIONS),
        ("too many partitions", 2**31 - 1, 1, [], Error.POLICY_VIOLATION),
        ("no copies", 1, 0, [], Error.INVALID_REPLICATION_FACTOR),
        ("negative copies", 1, -2, [], Error.INVALID_REPLICATION_FACTOR),
        ("more copies than brokers", 1, 2, [], Error.INVALID_REPLICATION_FACTOR),
        ("neither", 0, 0, [], Error.INVALID_REPLICATION_FACTOR),
        ("assignment and count", 1, -1, [(0, HERE)], Error.INVALID_REQUEST),
        ("assignment and copies", -1, 1, [(0, HERE)], Error.INVALID_REQUEST),
        ("unknown broker", -1, -1, [(0, [9])], Error.INVALID_REPLICA_ASSIGNMENT),
        ("no broker", -1, -1, [(0, [])], Error.INVALID_REPLICA_ASSIGNMENT),
        ("a broker twice", -1, -1, [(0, HERE * 2)], Error.INVALID_REPLICA_ASSIGNMENT),
        ("a partition twice", -1, -1, [(0, HERE)] * 2, Error.INVALID_REPLICA_ASSIGNMENT),
        ("a gap", -1, -1, [(0, HERE), (2, HERE)], Error.INVALID_REPLICA_ASSIGNMENT),
        ("a negative partition", -1, -1, [(-1, HERE)], Error.INVALID_REPLICA_ASSIGNMENT),
    ]
    for label, count, copies, assignments, expect in rows:
        topic = new_topic(name, count, copies, None, assignments)
        probe.check(label, create_topics(topic), expect)
        probe.check(f"{label}, validate only", create_topics(topic, validate_only=True), expect)
    assert_absent(probe, name)


@differential(CREATE_TOPICS)
def test_names_are_checked(probe: Probe) -> None:
    taken = probe.create(name=f"{probe.prefix}.a_b").name
    for name, expect in [
        *((name, Error.INVALID_TOPIC) for name in INVALID_NAMES),
        (taken, Error.TOPIC_ALREADY_EXISTS),
        (f"{probe.prefix}_a.b", Error.INVALID_TOPIC),
        ("__cluster_metadata", Error.INVALID_REQUEST),
        (taken.upper(), Error.NONE),
        (f"...{probe.prefix}", Error.NONE),
        (f"-{probe.prefix}", Error.NONE),
        (probe.prefix.ljust(249, "x"), Error.NONE),
    ]:
        probe.check(repr(name), create_topics(new_topic(name)), expect)
    impossible = create_topics(new_topic(taken, 0, 0))
    probe.check("taken and impossible", impossible, Error.TOPIC_ALREADY_EXISTS)


@differential(CREATE_TOPICS)
def test_each_topic_in_a_request_has_its_own_result(probe: Probe) -> None:
    good, other, twice = probe.new_name(), probe.new_name(), probe.new_name()
    probe.check("no topics", create_topics())
    mixed = create_topics(new_topic("a/b"), new_topic(good), new_topic(other, 0))
    probe.check("good and bad", mixed, {Error.INVALID_TOPIC, Error.INVALID_PARTITIONS})
    described(probe, good)
    repeated = create_topics(new_topic(other), new_topic(twice), new_topic(twice, 2))
    probe.check("a name twice", repeated, Error.INVALID_REQUEST)
    described(probe, other)
    assert_absent(probe, twice)


@differential(CREATE_TOPICS)
def test_validate_only_creates_nothing(probe: Probe) -> None:
    name = probe.new_name()
    probe.check("new", create_topics(new_topic(name, -1, -1), validate_only=True))
    existing = create_topics(new_topic(probe.create().name), validate_only=True)
    probe.check("existing", existing, Error.TOPIC_ALREADY_EXISTS)
    assert_absent(probe, name)


@differential(CREATE_TOPICS)
def test_valid_configs_are_accepted_and_echoed(probe: Probe) -> None:
    for configs in [
        {"cleanup.policy": "compact"},
        {"cleanup.policy": "compact, delete"},
        {"cleanup.policy": ""},
        {"compression.type": "zstd", "compression.zstd.level": "9"},
        {"message.timestamp.type": "LogAppendTime"},
        {"segment.bytes": "1048576", "segment.ms": "1", "index.interval.bytes": "0"},
        {"retention.ms": "-1", "retention.bytes": " 1000 "},
        {"min.insync.replicas": "2", "unclean.leader.election.enable": "TRUE"},
        {"min.cleanable.dirty.ratio": "0.25", "delete.retention.ms": "0"},
        {"max.decompressed.message.bytes": "1000000"},
        {"max.message.bytes": "0", "flush.messages": "1", "preallocate": "true"},
    ]:
        topic = new_topic(probe.new_name(), configs=configs)
        probe.check(str(configs), create_topics(topic, validate_only=True))


@differential(CREATE_TOPICS)
def test_invalid_configs_are_refused(probe: Probe) -> None:
    name = probe.new_name()
    rows: list[Fields] = [
        {"no.such.key": "1"},
        {"log.retention.ms": "1"},
        {"retention.ms": None},
        {"retention.ms": ""},
        {"retention.ms": "soon"},
        {"retention.ms": "-2"},
        {"retention.ms": "1.5"},
        {"segment.bytes": "1048575"},
        {"segment.bytes": "2147483648"},
        {"segment.ms": "0"},
        {"max.message.bytes": "-1"},
        {"min.insync.replicas": "0"},
        {"cleanup.policy": "shred"},
        {"compression.type": "none"},
        {"compression.type": "GZIP"},
        {"compression.gzip.level": "10"},
        {"message.timestamp.type": "createtime"},
        {"min.cleanable.dirty.ratio": "1.1"},
        {"preallocate": "yes"},
        {"min.compaction.lag.ms": "10", "max.compaction.lag.ms": "5"},
        {"remote.storage.enable": "true"},
    ]
    for configs in rows:
        request = create_topics(new_topic(name, configs=configs))
        probe.check(str(configs), request, Error.INVALID_CONFIG)
    assert_absent(probe, name)
