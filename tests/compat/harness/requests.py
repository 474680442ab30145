"""Short ways to write requests. Each names a topic both ways, so that it suits every version."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any
from uuid import UUID

from harness import wire
from harness.wire import Api, Fields

LATEST = -1
EARLIEST = -2
TIMEOUT_MS = 30_000


@dataclass(frozen=True)
class Topic:
    name: str
    id: UUID | None


UNKNOWN_TOPIC = Topic("never-created", UUID(int=0xABCDEF))


@dataclass(frozen=True)
class Request:
    api: Api
    fields: Fields


# A topic, and the fields for one of its partitions.
Entry = tuple[Topic, Fields]
# Partitions, each with the brokers that hold it.
Assignments = Sequence[tuple[int, list[int]]]


def _by_topic(entries: tuple[Entry, ...]) -> list[tuple[Topic, list[Fields]]]:
    runs = groupby(entries, lambda entry: entry[0])
    return [(topic, [partition for _, partition in run]) for topic, run in runs]


def api_versions(**fields: Any) -> Request:
    software = {"client_software_name": "compat", "client_software_version": "1.0"}
    return Request(wire.API_VERSIONS, software | fields)


def metadata(*names: str, **fields: Any) -> Request:
    topics = [{"name": name} for name in names]
    return Request(wire.METADATA, {"topics": topics, "allow_auto_topic_creation": False} | fields)


def new_topic(
    name: str,
    partitions: int = 1,
    copies: int = 1,
    configs: Fields | None = None,
    assignments: Assignments = (),
) -> Fields:
    return {
        "name": name,
        "num_partitions": partitions,
        "replication_factor": copies,
        "configs": [{"name": key, "value": value} for key, value in (configs or {}).items()],
        "assignments": [{"partition_index": p, "broker_ids": ids} for p, ids in assignments],
    }


def create_topics(*topics: Fields, **fields: Any) -> Request:
    return Request(wire.CREATE_TOPICS, {"topics": list(topics)} | fields)


def delete_topics(*names: str, **fields: Any) -> Request:
    both_ways = {"topic_names": list(names), "topics": [{"name": name} for name in names]}
    return Request(wire.DELETE_TOPICS, both_ways | {"timeout_ms": TIMEOUT_MS} | fields)


def init_producer_id(**fields: Any) -> Request:
    plain = {"transactional_id": None, "transaction_timeout_ms": TIMEOUT_MS}
    return Request(wire.INIT_PRODUCER_ID, plain | fields)


def write(topic: Topic, records: bytes | None, partition: int = 0) -> Entry:
    return topic, {"index": partition, "records": records}


def produce(*writes: Entry, **fields: Any) -> Request:
    topics = [
        {"name": topic.name, "topic_id": topic.id, "partition_data": partitions}
        for topic, partitions in _by_topic(writes)
    ]
    plain = {"topic_data": topics, "acks": -1, "timeout_ms": TIMEOUT_MS}
    return Request(wire.PRODUCE, plain | fields)


def read(
    topic: Topic, offset: int = 0, partition: int = 0, max_bytes: int = 1 << 24, **fields: Any
) -> Entry:
    plain = {"partition": partition, "fetch_offset": offset, "partition_max_bytes": max_bytes}
    return topic, plain | fields


def fetch(*reads: Entry, **fields: Any) -> Request:
    topics = [
        {"topic": topic.name, "topic_id": topic.id, "partitions": partitions}
        for topic, partitions in _by_topic(reads)
    ]
    return Request(wire.FETCH, {"topics": topics} | fields)


def time_query(topic: Topic, timestamp: int, partition: int = 0, **fields: Any) -> Entry:
    return topic, {"partition_index": partition, "timestamp": timestamp} | fields


def list_offsets(*queries: Entry, **fields: Any) -> Request:
    topics = [{"name": topic.name, "partitions": each} for topic, each in _by_topic(queries)]
    plain = {"topics": topics, "replica_id": -1, "timeout_ms": TIMEOUT_MS}
    return Request(wire.LIST_OFFSETS, plain | fields)


def epoch_query(topic: Topic, epoch: int, partition: int = 0, **fields: Any) -> Entry:
    return topic, {"partition": partition, "leader_epoch": epoch} | fields


def offset_for_leader_epoch(*queries: Entry, **fields: Any) -> Request:
    topics = [{"topic": topic.name, "partitions": each} for topic, each in _by_topic(queries)]
    return Request(wire.OFFSET_FOR_LEADER_EPOCH, {"topics": topics, "replica_id": -1} | fields)
