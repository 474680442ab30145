"""Managing topics with the admin clients of Java and kafka-python."""

from contextlib import closing
from functools import partial

import pytest
from kafka import KafkaAdminClient
from kafka.errors import TopicAlreadyExistsError

from harness.batches import timed
from harness.brokers import NODE_ID
from harness.drivers import Driver
from harness.probe import Probe
from harness.replies import errors, partitions
from harness.requests import Topic, metadata
from harness.waiting import wait_for


def created(probe: Probe, name: str, partition_count: int) -> Topic:
    """The topic that a client has just created, once it can be used."""
    wait_for(f"topic {name}", lambda: not errors(probe.call(metadata(name))))
    reply = probe.call(metadata(name))
    assert len(partitions(reply)) == partition_count
    topic = Topic(name, reply["topics"][0]["topic_id"])
    probe.wait_until_led(topic, partition_count)
    return topic


def test_the_java_admin_client_manages_topics(drivers: dict[str, Driver], probe: Probe) -> None:
    name = probe.new_name()
    admin = partial(drivers["java"].run, address=probe.broker.address, topic=name)
    assert admin("list_brokers") == [probe.broker.address]
    topic_id = admin("create_topic", partitions=3)
    topic = created(probe, name, 3)
    with pytest.raises(AssertionError, match="TopicExistsException"):
        admin("create_topic", partitions=3)
    assert name in admin("list_topics")
    assert admin("describe_topic") == {"id": topic_id, "leaders": [NODE_ID] * 3}
    probe.append(topic, timed(1, 2), partition=2)
    assert admin("end_offset", partition=2) == 2
    admin("delete_topic")
    probe.wait_until_gone(topic)
    with pytest.raises(AssertionError, match="UnknownTopicOrPartitionException"):
        admin("describe_topic")


def test_kafka_pythons_admin_client_manages_topics(probe: Probe) -> None:
    name = probe.new_name()
    with closing(KafkaAdminClient(bootstrap_servers=probe.broker.address)) as admin:
        admin.create_topics({name: {"num_partitions": 3}})
        topic = created(probe, name, 3)
        with pytest.raises(TopicAlreadyExistsError):
            admin.create_topics([name])
        assert name in admin.list_topics()
        admin.delete_topics([name])
        probe.wait_until_gone(topic)
        assert name not in admin.list_topics()
