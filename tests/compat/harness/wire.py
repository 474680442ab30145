"""Requests and replies as dictionaries: kafka-python's codec, run on the schemas in Kafka's jar.

kafka-python's own copies of the schemas lack Kafka's newest versions.
"""

import io
import json
import re
import socket
import struct
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from kafka.protocol.schemas import StructField

from harness.paths import kafka_classpath

Fields = dict[str, Any]

# What stands in for a reply that never came.
CLOSED: Fields = {"no reply": "the broker closed the connection"}
SILENT: Fields = {"no reply": "the broker stayed silent"}

REPLY_TIMEOUT_S = 20.0


@cache
def _schema(name: str) -> Fields:
    (jar,) = Path(kafka_classpath()).parent.glob("kafka-clients-*.jar")
    with zipfile.ZipFile(jar) as archive:
        text = archive.read(f"common/message/{name}.json").decode()
    schema: Fields = json.loads(re.sub(r"(?m)^\s*//.*$", "", text))
    return schema


@cache
def _layout(name: str) -> Any:
    return StructField(_schema(name))


def _with_defaults(layout: Any, given: Fields) -> Fields:
    if unknown := given.keys() - layout.fields.keys():
        raise KeyError(f"{layout.name} has no field {unknown}")
    complete = {}
    for name, field in layout.fields.items():
        value = given.get(name, field.default)
        if value and field.is_struct_array():
            value = [_with_defaults(field, item) for item in value]
        complete[name] = value
    return complete


def _encode(name: str, version: int, flexible: bool, fields: Fields) -> bytes:
    layout = _layout(name)
    return bytes(layout.encode(_with_defaults(layout, fields), version, flexible, flexible))


@dataclass(frozen=True)
class Api:
    name: str

    @property
    def key(self) -> int:
        return int(_schema(f"{self.name}Request")["apiKey"])

    @property
    def versions(self) -> range:
        """The versions that Kafka serves."""
        layout = _layout(f"{self.name}Request")
        unstable = _schema(f"{self.name}Request").get("latestVersionUnstable", False)
        return range(layout.min_version, layout.max_version + (0 if unstable else 1))

    def is_flexible(self, version: int) -> bool:
        return version >= int(_schema(f"{self.name}Request")["flexibleVersions"].rstrip("+"))

    def header(self, version: int, correlation_id: int, client_id: str | None = "compat") -> bytes:
        name = b"\xff\xff" if client_id is None else _sized(">h", client_id.encode())
        no_tags = b"\0" if self.is_flexible(version) else b""
        return struct.pack(">hhi", self.key, version, correlation_id) + name + no_tags

    def body(self, version: int, fields: Fields) -> bytes:
        """Leaves out the fields that the version lacks, so one request suits every version."""
        return _encode(f"{self.name}Request", version, self.is_flexible(version), fields)

    def decode_reply(self, version: int, correlation_id: int, payload: bytes) -> Fields:
        flexible = self.is_flexible(version)
        no_tags = b"\0" if flexible and self != API_VERSIONS else b""
        header = struct.pack(">i", correlation_id) + no_tags
        assert payload.startswith(header), f"the reply to {correlation_id} starts {payload[:8]!r}"
        stream = io.BytesIO(payload[len(header) :])
        reply: Fields = _layout(f"{self.name}Response").decode(stream, version, flexible, flexible)
        assert not stream.read(), f"bytes follow this {self.name} v{version} reply: {reply}"
        return reply


API_VERSIONS = Api("ApiVersions")
CREATE_TOPICS = Api("CreateTopics")
DELETE_TOPICS = Api("DeleteTopics")
FETCH = Api("Fetch")
FIND_COORDINATOR = Api("FindCoordinator")
INIT_PRODUCER_ID = Api("InitProducerId")
LIST_OFFSETS = Api("ListOffsets")
METADATA = Api("Metadata")
OFFSET_FOR_LEADER_EPOCH = Api("OffsetForLeaderEpoch")
PRODUCE = Api("Produce")

# The APIs that Klamm implements.
SERVED = [
    API_VERSIONS,
    CREATE_TOPICS,
    DELETE_TOPICS,
    FETCH,
    FIND_COORDINATOR,
    INIT_PRODUCER_ID,
    LIST_OFFSETS,
    METADATA,
    OFFSET_FOR_LEADER_EPOCH,
    PRODUCE,
]


def _sized(size_format: str, content: bytes) -> bytes:
    return struct.pack(size_format, len(content)) + content


def frame(payload: bytes) -> bytes:
    return _sized(">i", payload)


@dataclass(frozen=True)
class Pending:
    """What it takes to read a request's reply."""

    api: Api
    version: int
    correlation_id: int


class Connection:
    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port), REPLY_TIMEOUT_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._last_correlation_id = 0

    def write(self, data: bytes) -> None:
        # A broker may hang up before it has read everything. The next read reports that.
        with suppress(ConnectionError):
            self._socket.sendall(data)

    def send(self, api: Api, version: int, fields: Fields) -> Pending:
        self._last_correlation_id += 1
        header = api.header(version, self._last_correlation_id)
        self.write(frame(header + api.body(version, fields)))
        return Pending(api, version, self._last_correlation_id)

    def receive(self, pending: Pending, timeout_s: float = REPLY_TIMEOUT_S) -> Fields:
        """The decoded reply, or `CLOSED`, or `SILENT` if none has begun within the time."""
        try:
            self._socket.settimeout(timeout_s)
            self._socket.recv(1, socket.MSG_PEEK)
        except TimeoutError:
            return SILENT
        except ConnectionError:
            return CLOSED
        finally:
            self._socket.settimeout(REPLY_TIMEOUT_S)
        if not (size := self._read(4)):
            return CLOSED
        payload = self._read(int.from_bytes(size))
        assert len(payload) == int.from_bytes(size), "the connection closed inside a reply"
        return pending.api.decode_reply(pending.version, pending.correlation_id, payload)

    def _read(self, size_bytes: int) -> bytes:
        data = bytearray()
        while len(data) < size_bytes and (more := self._socket.recv(size_bytes - len(data))):
            data += more
        return bytes(data)

    def close(self) -> None:
        self._socket.close()
