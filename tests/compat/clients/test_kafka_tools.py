"""Kafka's command-line tools."""

import re
from collections.abc import Callable

from harness.batches import CODECS, T0, Record, batch, timed
from harness.brokers import Broker
from harness.paths import KAFKA_SCRIPT
from harness.probe import Probe
from harness.programs import kafka_tool, run
from harness.wire import PRODUCE, SERVED

from .test_admin import created


def test_the_console_tools_round_trip_each_codec(probe: Probe) -> None:
    topic, address = probe.create(), probe.broker.address
    lines = [f"h:1,h:2\t{codec}\t{codec * 50}\n" for codec in CODECS]
    for codec, line in zip(CODECS, lines, strict=True):
        options = [f"--reader-property=parse.{part}=true" for part in ("key", "headers")]
        options += [f"--topic={topic.name}", f"--compression-codec={codec}"]
        kafka_tool("console-producer", address, *options, stdin=line)
    assert [each["codec"] for each in probe.stored(topic)] == CODECS

    options = [f"--formatter-property=print.{part}=true" for part in ("key", "headers")]
    options += [f"--topic={topic.name}", "--partition=0", "--offset=earliest", "--max-messages=5"]
    assert kafka_tool("console-consumer", address, *options) == "".join(lines)


def test_get_offsets_finds_ends_and_times(probe: Probe) -> None:
    topic = probe.create(2)
    probe.append(topic, timed(0, 10, 20), partition=1)
    for time, expected in [("latest", ["0:0", "1:3"]), (T0 + 5, ["1:1"])]:
        options = [f"--topic={topic.name}", f"--time={time}"]
        output = kafka_tool("get-offsets", probe.broker.address, *options)
        assert output.split() == [f"{topic.name}:{each}" for each in expected]


def test_broker_api_versions_can_use_each_api_at_its_latest(probe: Probe) -> None:
    output = kafka_tool("broker-api-versions", probe.broker.address)
    assert output.startswith(f"{probe.broker.address} (id: 1 ")
    for api in SERVED:
        oldest, latest = 0 if api == PRODUCE else api.versions[0], api.versions[-1]
        assert f"\t{api.name}({api.key}): {oldest} to {latest} [usable: {latest}]" in output


def test_the_topics_tool_creates_lists_and_deletes(probe: Probe) -> None:
    name, address = probe.new_name(), probe.broker.address
    options = ["--create", f"--topic={name}", "--partitions=3", "--config=retention.ms=86400000"]
    assert f"Created topic {name}." in kafka_tool("topics", address, *options)
    topic = created(probe, name, 3)
    assert name in kafka_tool("topics", address, "--list").split()
    kafka_tool("topics", address, "--delete", f"--topic={name}")
    probe.wait_until_gone(topic)


def test_dump_log_reads_a_closed_segment_and_its_indexes(new_broker: Callable[..., Broker]) -> None:
    filler = bytes(range(256)) * 40
    with new_broker("subject", "dump-log") as broker, Probe(broker, "dump") as probe:
        topic = probe.create(configs={"segment.bytes": "1048576"})
        for number in range(500):
            records = [Record(filler, timestamp=T0 + 2 * number + n) for n in range(2)]
            probe.append(topic, batch(records, CODECS[number % len(CODECS)]))
        broker.stop()
        first, second, *_ = sorted((broker.data / f"{topic.name}-0").glob("*.log"))
        files = ",".join(str(first.with_suffix(each)) for each in (".log", ".index", ".timeindex"))
        dump = run(KAFKA_SCRIPT, "tool", "dump-log", "--deep-iteration", "--files", files)

    # The tool checks each index entry against the segment, and reports faults on stderr.
    assert dump.stderr == ""
    assert "invalid bytes" not in dump.stdout
    log, index, time_index = dump.stdout.split("Dumping ")[1:]
    end = int(second.stem)
    assert re.findall(r"\| offset: (\d+) CreateTime: (\d+)", log) == [
        (str(offset), str(T0 + offset)) for offset in range(end)
    ]
    assert re.findall(r"isvalid: (\w+)", log) == ["true"] * (end // 2)
    assert set(re.findall(r"compresscodec: (\w+)", log)) == set(CODECS)
    batch_places = re.findall(r"lastOffset: (\d+) .* position: (\d+)", log)
    entries = re.findall(r"offset: (\d+) position: (\d+)", index)
    assert len(entries) > 1
    assert set(entries) <= set(batch_places)
    assert time_index.endswith(f"timestamp: {T0 + end - 1} offset: {end - 1}\n")
