"""Short ways to read replies."""

from collections.abc import Iterator
from typing import Any

from harness.batches import read_batches
from harness.wire import Fields


def structs(value: Any) -> Iterator[Fields]:
    """Every struct in a reply, the reply included."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from structs(item)


def errors(reply: Fields) -> set[int]:
    """The error codes anywhere in a reply."""
    assert "no reply" not in reply, reply
    return {each["error_code"] for each in structs(reply) if each.get("error_code")}


def partitions(reply: Fields) -> list[Fields]:
    """The entries for partitions, of whatever topic."""
    keys = {"index", "partition", "partition_index"}
    return [each for each in structs(reply) if keys & each.keys()]


def partition(reply: Fields) -> Fields:
    found = partitions(reply)
    assert len(found) == 1, f"expected one partition in {reply}"
    return found[0]


def fetched_offsets(reply: Fields) -> dict[int, list[int]]:
    """The first offset of each batch in a Fetch reply, by partition."""
    return {
        each["partition_index"]: [batch["base_offset"] for batch in read_batches(each["records"])]
        for each in partitions(reply)
    }
