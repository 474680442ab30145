"""A test's connection to one broker, for requests written by hand."""

from typing import Any, Self

from harness import requests
from harness.batches import read_batches
from harness.brokers import Broker
from harness.errors import Error
from harness.replies import errors, partition
from harness.requests import LATEST, Request, Topic
from harness.transcript import Transcript
from harness.waiting import wait_for
from harness.wire import (
    CLOSED,
    CREATE_TOPICS,
    FETCH,
    REPLY_TIMEOUT_S,
    SILENT,
    Api,
    Connection,
    Fields,
    Pending,
)

# An error code, the set of them in a reply, or `CLOSED`.
Outcome = Error | set[Error] | Fields


class Probe:
    """Sends `api` at `version`, and every other API at its latest. Topics start with `prefix`."""

    def __init__(self, broker: Broker, prefix: str, api: Api | None = None, version: int = 0):
        self.broker = broker
        self.prefix = prefix
        self.api = api
        self.version = version
        self.connection = Connection(broker.port)
        self.transcript = Transcript(broker.port)
        self.surprises: list[str] = []
        self._names_used = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def reconnect(self) -> None:
        self.connection.close()
        self.connection = Connection(self.broker.port)

    def send(self, request: Request, version: int | None = None) -> Pending:
        if version is None:
            version = self.version if request.api == self.api else request.api.versions[-1]
        return self.connection.send(request.api, version, request.fields)

    def receive(self, pending: Pending, timeout_s: float = REPLY_TIMEOUT_S) -> Fields:
        reply = self.connection.receive(pending, timeout_s)
        if reply in (CLOSED, SILENT):
            self.reconnect()
        self.transcript.learn_topic_ids(reply)
        return reply

    def call(self, request: Request, version: int | None = None) -> Fields:
        """Returns the reply, and keeps it out of the comparison."""
        return self.receive(self.send(request, version))

    def check(
        self, label: str, request: Request, expect: Outcome = Error.NONE, version: int | None = None
    ) -> Fields:
        """Returns the reply, and enters it in the comparison."""
        reply = self.call(request, version)
        ordered = request.api in (CREATE_TOPICS, FETCH)
        self.transcript.add(label, request.fields, reply, ordered=ordered)
        self._expect(label, reply, expect)
        return reply

    def check_bytes(
        self, label: str, data: bytes, pending: Pending, expect: Outcome = Error.NONE
    ) -> None:
        """Like `check`, for what the codec cannot express."""
        self.connection.write(data)
        reply = self.receive(pending)
        self.transcript.add(label, data, reply)
        self._expect(label, reply, expect)

    def compare(self, label: str, value: Any) -> None:
        """Enters any value in the comparison."""
        self.transcript.add(label, "(see the scenario)", value)

    def _expect(self, label: str, reply: Fields, expect: Outcome) -> None:
        wanted = {expect} - {Error.NONE} if isinstance(expect, Error) else expect
        outcome = reply if reply in (CLOSED, SILENT) else errors(reply)
        if outcome != wanted:
            self.surprises.append(f"{label}: expected {wanted}, got {outcome}")

    def new_name(self) -> str:
        self._names_used += 1
        return f"{self.prefix}-{self._names_used}"

    def create(
        self, partitions: int = 1, configs: Fields | None = None, name: str | None = None
    ) -> Topic:
        """Creates a topic and waits until it can be used."""
        name = name or self.new_name()
        request = requests.create_topics(requests.new_topic(name, partitions, configs=configs))
        reply = self._succeed(request)
        topic = Topic(name, reply["topics"][0]["topic_id"])
        self.wait_until_led(topic, partitions)
        return topic

    def wait_until_led(self, topic: Topic, partitions: int = 1) -> None:
        request = requests.fetch(*(requests.read(topic, 0, p, 1) for p in range(partitions)))
        wait_for(f"{topic} to be led", lambda: not errors(self.call(request, FETCH.versions[-1])))

    def wait_until_gone(self, topic: Topic) -> None:
        # Kafka updates its metadata first, and its logs afterwards.
        request = requests.fetch(requests.read(topic))
        gone = {Error.UNKNOWN_TOPIC_OR_PARTITION}
        wait_for(f"{topic} to go", lambda: errors(self.call(request, version=12)) == gone)

    def delete(self, topic: Topic) -> None:
        self._succeed(requests.delete_topics(topic.name))
        self.wait_until_gone(topic)

    def append(self, topic: Topic, *batches: bytes, partition: int = 0) -> None:
        for batch in batches:
            self._succeed(requests.produce(requests.write(topic, batch, partition)))

    def new_producer_id(self) -> int:
        def attempt() -> Fields | None:
            # Kafka asks for a retry while it fetches its first block of ids.
            request = requests.init_producer_id()
            reply = self.call(request, request.api.versions[-1])
            return None if errors(reply) else reply

        return int(wait_for("a producer id", attempt)["producer_id"])

    def end_offset(self, topic: Topic) -> int:
        reply = self._succeed(requests.list_offsets(requests.time_query(topic, LATEST)))
        return int(partition(reply)["offset"])

    def stored(self, topic: Topic, index: int = 0) -> list[Fields]:
        """Every batch in a partition."""
        batches: list[Fields] = []
        offset = 0
        while True:
            reply = self._succeed(requests.fetch(requests.read(topic, offset, index)))
            if not (more := read_batches(partition(reply)["records"])):
                return batches
            batches += more
            offset = more[-1]["base_offset"] + more[-1]["last_offset_delta"] + 1

    def _succeed(self, request: Request) -> Fields:
        reply = self.call(request, request.api.versions[-1])
        assert not errors(reply), f"{request.api.name} failed: {reply}"
        return reply
