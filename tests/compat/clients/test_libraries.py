"""Producing and consuming with Kafka's Java client, franz-go and kafka-python."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pytest

from harness.batches import CODECS, T0
from harness.drivers import Consumed, Driver, Message
from harness.probe import Probe
from harness.requests import Topic
from harness.waiting import now_ms


def numbered(numbers: range) -> list[Message]:
    # Each value compresses well alone: some clients send a batch plain if that is smaller.
    return [Message(f"key {n}", f"value {n} " * 50, T0 + n) for n in numbers]


def in_order(messages: Sequence[Message], first_offset: int = 0) -> list[Consumed]:
    return [Consumed(offset, False, each) for offset, each in enumerate(messages, first_offset)]


def produce(
    driver: Driver, probe: Probe, topic: Topic, messages: Sequence[Message], **settings: Any
) -> list[int]:
    driver.open_producer(probe.broker.address, **settings)
    driver.send(topic.name, messages)
    return driver.close_producer()


def consume(driver: Driver, probe: Probe, topic: Topic, count: int, **start: Any) -> list[Consumed]:
    driver.open_consumer(probe.broker.address, topic.name, **start)
    consumed = driver.poll(count)
    driver.close_consumer()
    return consumed


@pytest.mark.parametrize("codec", CODECS)
def test_each_codec_is_stored_and_read_by_every_library(
    driver: Driver, drivers: dict[str, Driver], probe: Probe, codec: str
) -> None:
    topic, messages = probe.create(), numbered(range(300))
    assert produce(driver, probe, topic, messages, codec=codec) == list(range(300))
    assert {batch["codec"] for batch in probe.stored(topic)} == {codec}
    for reader in drivers.values():
        assert consume(reader, probe, topic, 300) == in_order(messages), reader.library


def test_keys_headers_and_nulls_come_back_unchanged(driver: Driver, probe: Probe) -> None:
    messages = [
        Message("key", None, T0),
        Message(None, "value", T0 - 1000),
        Message("", "", T0),
        Message("ключ", "値", T0, (("same", "1"), ("other", ""), ("same", "2"), ("same", "1"))),
    ]
    # kafka-python refuses to send these.
    if driver.library != "kafka-python":
        messages += [Message(None, None, T0), Message("key", "value", T0, (("null", None),))]
    topic = probe.create()
    produce(driver, probe, topic, messages)
    assert consume(driver, probe, topic, len(messages)) == in_order(messages)


def test_log_append_time_replaces_the_producers_timestamps(driver: Driver, probe: Probe) -> None:
    topic = probe.create(configs={"message.timestamp.type": "LogAppendTime"})
    messages = numbered(range(3))
    before_ms = now_ms()
    produce(driver, probe, topic, messages, codec="gzip")
    after_ms = now_ms()
    for sent, consumed in zip(messages, consume(driver, probe, topic, 3), strict=True):
        assert consumed.log_append_time
        assert before_ms <= consumed.message.timestamp <= after_ms
        assert replace(consumed.message, timestamp=sent.timestamp) == sent


@pytest.mark.parametrize("acks", ["0", "1", "all"])
def test_records_arrive_under_each_kind_of_acknowledgement(
    driver: Driver, probe: Probe, acks: str
) -> None:
    topic, messages = probe.create(), numbered(range(200))
    driver.open_producer(probe.broker.address, acks=acks, idempotent=False)
    driver.send(topic.name, messages)
    # Read first: under acks=0, closing the producer may discard what it has yet to write.
    assert consume(driver, probe, topic, 200) == in_order(messages)
    offsets = driver.close_producer()
    assert acks == "0" or offsets == list(range(200))
    assert {batch["producer_id"] for batch in probe.stored(topic)} == {-1}


def test_an_idempotent_producer_numbers_each_partitions_records(
    driver: Driver, probe: Probe
) -> None:
    topic, messages = probe.create(4), numbered(range(200))
    driver.open_producer(probe.broker.address)
    for index in range(4):
        driver.send(topic.name, messages, index)
    assert driver.close_producer() == list(range(200)) * 4
    batches = [batch for index in range(4) for batch in probe.stored(topic, index)]
    (producer_id,) = {batch["producer_id"] for batch in batches}
    assert producer_id >= 0
    assert all(batch["base_sequence"] == batch["base_offset"] for batch in batches)
    assert consume(driver, probe, topic, 200, partition=3) == in_order(messages)


def test_a_consumer_starts_at_an_offset_or_a_time(driver: Driver, probe: Probe) -> None:
    topic, messages = probe.create(), numbered(range(0, 1000, 10))
    produce(driver, probe, topic, messages, codec="lz4")
    assert consume(driver, probe, topic, 63, offset=37) == in_order(messages[37:], 37)
    assert consume(driver, probe, topic, 57, timestamp=T0 + 421) == in_order(messages[43:], 43)
