"""What each broker knows after a clean restart. One restart serves every test here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pytest

from harness.batches import T0, batch, batch_of_size, read_batches, timed
from harness.brokers import Broker, Klamm
from harness.errors import Error
from harness.probe import Probe
from harness.replies import errors, partition
from harness.requests import (
    EARLIEST,
    LATEST,
    Topic,
    epoch_query,
    fetch,
    list_offsets,
    metadata,
    offset_for_leader_epoch,
    produce,
    read,
    time_query,
    write,
)
from harness.wire import FETCH, LIST_OFFSETS, METADATA, OFFSET_FOR_LEADER_EPOCH


@dataclass
class History:
    probe: Probe
    producer_id: int
    # Ten records from before the restart, and five from after it.
    two_epochs: Topic
    # Five batches of one idempotent producer.
    idempotent: Topic
    # A byte of its first, closed segment was changed while the broker was down.
    damaged: Topic
    deleted: Topic

    def epoch(self) -> int:
        """The epoch that the restart began. Brokers may count in different steps."""
        return int(partition(self.probe.call(metadata(self.two_epochs.name)))["leader_epoch"])


def numbered(producer_id: int, sequence: int) -> bytes:
    return batch(producer=(producer_id, 0, sequence))


@pytest.fixture(scope="module", params=["kafka", "subject"])
def history(request: pytest.FixtureRequest, new_broker: Callable[..., Broker]) -> Iterator[History]:
    settings = {"auto.create.topics.enable": "false"}
    with new_broker(request.param, "restart", settings) as broker, Probe(broker, "old") as probe:
        past = History(
            probe,
            probe.new_producer_id(),
            two_epochs=probe.create(configs={"max.message.bytes": "1000"}),
            idempotent=probe.create(),
            damaged=probe.create(configs={"segment.bytes": "1048576"}),
            deleted=probe.create(),
        )
        probe.append(past.two_epochs, timed(*range(10)))
        probe.append(past.idempotent, *(numbered(past.producer_id, n) for n in range(5)))
        probe.append(past.damaged, *[batch_of_size(400_000)] * 3)
        probe.append(past.deleted, batch())
        probe.delete(past.deleted)

        broker.stop()
        with (broker.data / f"{past.damaged.name}-0" / f"{0:020}.log").open("r+b") as segment:
            segment.seek(1000)
            segment.write(b"?")
        broker.start()

        probe.reconnect()
        probe.wait_until_led(past.two_epochs)
        probe.wait_until_led(past.idempotent)
        probe.append(past.two_epochs, timed(*range(10, 15)))
        yield past


def test_topics_keep_their_ids_and_configs(history: History) -> None:
    probe, topic = history.probe, history.two_epochs
    names = {each["name"]: each["topic_id"] for each in probe.call(metadata(topics=None))["topics"]}
    assert names == {each.name: each.id for each in (topic, history.idempotent, history.damaged)}
    too_large = produce(write(topic, batch_of_size(1001)))
    assert errors(probe.call(too_large)) == {Error.MESSAGE_TOO_LARGE}


def test_no_topic_is_created_on_use_when_the_broker_forbids_it(history: History) -> None:
    probe = history.probe
    request = metadata(history.deleted.name, allow_auto_topic_creation=True)
    for version in METADATA.versions:
        assert errors(probe.call(request, version)) == {Error.UNKNOWN_TOPIC_OR_PARTITION}
    # Creations keep their order: once this topic shows, any earlier one does.
    probe.delete(probe.create())
    assert errors(probe.call(request)) == {Error.UNKNOWN_TOPIC_OR_PARTITION}


def test_producer_ids_are_not_handed_out_twice(history: History) -> None:
    assert history.probe.new_producer_id() > history.producer_id


def test_every_api_agrees_on_the_leader_epochs(history: History) -> None:
    probe, topic, epoch = history.probe, history.two_epochs, history.epoch()
    assert epoch > 0
    assert [each["leader_epoch"] for each in probe.stored(topic)] == [0, epoch]

    ends = dict.fromkeys(range(epoch), (0, 10)) | {epoch: (epoch, 15), epoch + 1: (-1, -1)}
    for version in OFFSET_FOR_LEADER_EPOCH.versions:
        for asked, end in ends.items():
            found = partition(
                probe.call(offset_for_leader_epoch(epoch_query(topic, asked)), version)
            )
            assert (found["leader_epoch"], found["end_offset"]) == end

    places = {EARLIEST: (0, 0), T0 + 9: (0, 9), T0 + 10: (epoch, 10), LATEST: (epoch, 15)}
    for version in range(4, LIST_OFFSETS.versions.stop):
        for timestamp, place in places.items():
            found = partition(probe.call(list_offsets(time_query(topic, timestamp)), version))
            assert (found["leader_epoch"], found["offset"]) == place


def test_a_client_from_the_old_epoch_is_fenced(history: History) -> None:
    probe, topic = history.probe, history.two_epochs
    for request, first_version in [
        (fetch(read(topic, current_leader_epoch=0)), 9),
        (list_offsets(time_query(topic, LATEST, current_leader_epoch=0)), 4),
        (offset_for_leader_epoch(epoch_query(topic, 0, current_leader_epoch=0)), 2),
    ]:
        for version in range(first_version, request.api.versions.stop):
            assert errors(probe.call(request, version)) == {Error.FENCED_LEADER_EPOCH}


def test_a_fenced_fetch_names_the_leader_from_v16(history: History) -> None:
    probe = history.probe
    for version in range(16, FETCH.versions.stop):
        reply = probe.call(fetch(read(history.two_epochs, current_leader_epoch=0)), version)
        leader = partition(reply).get("current_leader")
        assert leader == {"leader_id": 1, "leader_epoch": history.epoch()}
        assert [each["port"] for each in reply["node_endpoints"]] == [probe.broker.port]


def test_a_fetch_past_the_old_epochs_end_has_diverged(history: History) -> None:
    for version in range(12, FETCH.versions.stop):
        request = fetch(read(history.two_epochs, 12, last_fetched_epoch=0))
        found = partition(history.probe.call(request, version))
        assert (found.get("diverging_epoch"), found["records"]) == (
            {"epoch": 0, "end_offset": 10},
            b"",
        )


def test_klamm_remembers_five_batches_where_kafka_remembers_the_last(history: History) -> None:
    probe = history.probe
    retries = [
        produce(write(history.idempotent, numbered(history.producer_id, n))) for n in range(5)
    ]
    offsets = [partition(probe.call(retry))["base_offset"] for retry in retries]
    assert offsets == ([0, 1, 2, 3, 4] if isinstance(probe.broker, Klamm) else [-1, -1, -1, -1, 4])
    assert probe.end_offset(history.idempotent) == 5


def test_klamm_reports_the_damage_that_kafka_serves(history: History) -> None:
    probe, topic = history.probe, history.damaged
    segment = f"{topic.name}-0/{0:020}.log"
    if isinstance(probe.broker, Klamm):
        found = partition(probe.call(fetch(read(topic))))
        assert (found["error_code"], found["records"]) == (Error.KAFKA_STORAGE_ERROR, b"")
        assert segment in probe.broker.log.read_text()
    else:
        probe.wait_until_led(topic)
        records = partition(probe.call(fetch(read(topic))))["records"]
        assert [each["crc_matches"] for each in read_batches(records)] == [False, True]
        assert segment not in probe.broker.log.read_text()
