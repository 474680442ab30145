"""kcat, and through it librdkafka."""

import json
import shutil

import pytest

from harness.batches import CODECS, T0, timed
from harness.brokers import DEFAULT_PARTITIONS
from harness.probe import Probe
from harness.programs import run

pytestmark = pytest.mark.skipif(not shutil.which("kcat"), reason="kcat is not installed")

LINES = "".join(f"key {n}:{f'value {n} ' * 50}\n" for n in range(200))


def kcat(probe: Probe, *arguments: str, stdin: str = "") -> str:
    return run("kcat", "-b", probe.broker.address, *arguments, stdin=stdin).stdout


def consume(probe: Probe, topic: str, layout: str, *arguments: str) -> str:
    until_the_end = ["-e", "-X", "fetch.wait.max.ms=10", "-X", "check.crcs=true"]
    return kcat(probe, "-C", "-t", topic, "-f", layout, *until_the_end, *arguments)


@pytest.mark.parametrize("codec", CODECS)
def test_each_codec_is_stored_and_read(probe: Probe, codec: str) -> None:
    topic = probe.create()
    kcat(probe, "-P", "-t", topic.name, "-K:", "-X", f"compression.codec={codec}", stdin=LINES)
    assert {batch["codec"] for batch in probe.stored(topic)} == {codec}
    assert consume(probe, topic.name, "%k:%s\n") == LINES


@pytest.mark.parametrize("setting", ["acks=1", "acks=all", "enable.idempotence=true"])
def test_keyed_records_reach_every_partition(probe: Probe, setting: str) -> None:
    topic = probe.create(4)
    kcat(probe, "-P", "-t", topic.name, "-K:", "-X", setting, stdin=LINES)
    assert sorted(consume(probe, topic.name, "%k:%s\n").split("\n")) == sorted(LINES.split("\n"))
    for index in range(4):
        has_id = {batch["producer_id"] >= 0 for batch in probe.stored(topic, index)}
        assert has_id == {"idempotence" in setting}


def test_headers_and_nulls_come_back_unchanged(probe: Probe) -> None:
    name = probe.create().name
    kcat(probe, "-P", "-t", name, "-K:", "-Z", "-Ha=1", "-Ha=2", "-Hb", stdin="key:\n:value\n")
    assert consume(probe, name, "%K %S %h\n") == "3 -1 a=1,a=2,b=NULL\n-1 5 a=1,a=2,b=NULL\n"


def test_a_consumer_starts_at_a_time_or_before_the_end(probe: Probe) -> None:
    topic = probe.create()
    probe.append(topic, timed(0, 10), timed(20, 30))
    assert consume(probe, topic.name, "%o ", "-o", f"s@{T0 + 5}") == "1 2 3 "
    assert consume(probe, topic.name, "%T", "-o", "-1") == str(T0 + 30)


def test_producing_creates_a_topic_that_the_listing_shows(probe: Probe) -> None:
    name = probe.new_name()
    kcat(probe, "-P", "-t", name, stdin="first\n")
    listing = json.loads(kcat(probe, "-L", "-J"))
    assert [broker["name"] for broker in listing["brokers"]] == [probe.broker.address]
    (topic,) = (each for each in listing["topics"] if each["topic"] == name)
    assert len(topic["partitions"]) == DEFAULT_PARTITIONS
    assert consume(probe, name, "%s") == "first"
