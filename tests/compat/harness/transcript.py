"""What a broker answered in one scenario, without what must differ between two brokers."""

import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from harness.batches import read_batches
from harness.replies import structs
from harness.waiting import now_ms
from harness.wire import Fields

# Kafka fills these lists from hash tables, so their order means nothing.
UNORDERED = {"api_keys", "configs", "partition_responses", "partitions", "responses", "topics"}
SORT_KEYS = ("api_key", "name", "topic", "topic_id", "index", "partition", "partition_index")
CLOCK_FIELDS = {"log_append_time_ms", "max_timestamp", "timestamp"}
# Ids that a broker hands out, with the lowest real value of each.
COUNTED_IDS = {"producer_id": 0, "session_id": 1}
# A topic key whose default is an intended difference, and that source's number in a reply.
DECOMPRESSION_LIMIT = "max.decompressed.message.bytes"
DEFAULT_CONFIG = 5
ABSENT = "<absent>"

_brief = reprlib.Repr()
_brief.maxlevel, _brief.maxdict, _brief.maxstring, _brief.maxother = 8, 16, 80, 60


@dataclass(frozen=True)
class Exchange:
    label: str
    request: Any
    reply: Any


class Transcript:
    def __init__(self, port: int) -> None:
        self.exchanges: list[Exchange] = []
        self._port = port
        self._start_ms = now_ms()
        self._aliases: dict[tuple[str, Any], str] = {}

    def learn_topic_ids(self, reply: Fields) -> None:
        """Names each new topic id after its topic, before a reply shows the id alone."""
        for each in structs(reply):
            if each.get("name") and each.get("topic_id"):
                self._alias("topic_id", each["topic_id"], f"id of {each['name']}")

    def add(self, label: str, request: Any, reply: Any, *, ordered: bool = True) -> None:
        self.exchanges.append(Exchange(label, request, self._normalise(reply, ordered)))

    def _alias(self, field: str, value: Any, kind: str) -> str:
        """Numbers ids in order of appearance, so that equal and unequal ids stay so."""
        if (field, value) not in self._aliases:
            earlier = sum(alias.startswith(f"<{kind} #") for alias in self._aliases.values())
            self._aliases[field, value] = f"<{kind} #{earlier + 1}>"
        return self._aliases[field, value]

    def _normalise(self, value: Any, ordered: bool) -> Any:
        if isinstance(value, list):
            return [self._normalise(item, ordered) for item in value]
        if isinstance(value, dict):
            return {name: self._normalise_field(name, value, ordered) for name in value}
        return value

    def _normalise_field(self, name: str, struct: Fields, ordered: bool) -> Any:
        value = struct[name]
        if name.endswith("error_message") and struct.get("error_code") != 0:
            return "<wording>"
        if value is None:
            return None
        if name == "value" and struct.get("name") == DECOMPRESSION_LIMIT:
            return "<own default>" if struct["config_source"] == DEFAULT_CONFIG else value
        if name == "records":
            return self._normalise(read_batches(value), ordered)
        if name == "topic_id":
            return self._aliases.get((name, value), str(value))
        if name == "cluster_id" or (name in COUNTED_IDS and value >= COUNTED_IDS[name]):
            return self._alias(name, value, name)
        if name == "port" and value == self._port:
            return "<port>"
        if name in CLOCK_FIELDS and self._start_ms <= value <= now_ms():
            return "<now>"
        value = self._normalise(value, ordered)
        if name in UNORDERED and not ordered:
            return sorted(value, key=lambda item: [str(item.get(key)) for key in SORT_KEYS])
        return value


def _differences(path: str, kafka: Any, subject: Any) -> Iterator[str]:
    if path.endswith(".configs") and kafka and subject:
        # By name, or one missing key would shift all that follow it.
        kafka, subject = ({each["name"]: each for each in side} for side in (kafka, subject))
    if isinstance(kafka, dict) and isinstance(subject, dict) and kafka.keys() & subject.keys():
        for name in kafka | subject:
            sides = kafka.get(name, ABSENT), subject.get(name, ABSENT)
            yield from _differences(f"{path}.{name}", *sides)
    elif isinstance(kafka, list) and isinstance(subject, list):
        for index, sides in enumerate(zip_longest(kafka, subject, fillvalue=ABSENT)):
            yield from _differences(f"{path}[{index}]", *sides)
    elif kafka != subject:
        yield f"  {path}\n    Kafka:   {_brief.repr(kafka)}\n    subject: {_brief.repr(subject)}"


def report_differences(kafka: Transcript, subject: Transcript) -> str:
    """Describes each field that differs, as far as both transcripts go. Empty if none does."""
    lines = []
    for expected, actual in zip(kafka.exchanges, subject.exchanges, strict=False):
        if found := list(_differences("reply", expected.reply, actual.reply)):
            lines += [f"* {expected.label}", f"  request: {_brief.repr(expected.request)}", *found]
    return "\n".join(lines)
