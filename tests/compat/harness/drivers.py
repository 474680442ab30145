"""One interface to the client libraries.

Each runs in a program under drivers/ that reads a JSON command from a line of its input, and
writes a line with the `result` or an `error`. It holds one producer and one consumer at a time.
The methods of `Driver` are the commands, and their arguments are the commands' fields.
"""

import json
import select
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from harness.paths import QUICK_JVM, TOOLS, kafka_classpath
from harness.waiting import PATIENCE_S

LIBRARIES = ["java", "franz-go", "kafka-python"]


@dataclass(frozen=True)
class Message:
    key: str | None
    value: str | None
    timestamp: int
    headers: tuple[tuple[str, str | None], ...] = ()


@dataclass(frozen=True)
class Consumed:
    offset: int
    log_append_time: bool
    message: Message


def _command_line(library: str) -> list[str]:
    if library == "java":
        classpath = f"{TOOLS / 'java'}:{kafka_classpath()}"
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        return ["java", *QUICK_JVM, quiet, "--class-path", classpath, "Driver"]
    if library == "franz-go":
        return [str(TOOLS / "franz-go-driver")]
    return [sys.executable, str(Path(__file__).parents[1] / "drivers" / "python" / "driver.py")]


class Driver:
    def __init__(self, library: str, log: Path) -> None:
        self.library = library
        self._log = log
        with log.open("ab") as errors:
            self._process = subprocess.Popen(
                _command_line(library), stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def run(self, op: str, **fields: Any) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        self._process.stdin.write(json.dumps({"op": op} | fields).encode() + b"\n")
        self._process.stdin.flush()
        # Longer than the drivers' own limit, since their errors say more.
        if not select.select([self._process.stdout], [], [], PATIENCE_S + 10)[0]:
            self._process.kill()
            raise TimeoutError(f"{self.library}, {op}: no answer (see {self._log})")
        answer = json.loads(self._process.stdout.readline() or '{"error": "the driver ended"}')
        assert "error" not in answer, f"{self.library}, {op}: {answer['error']} (see {self._log})"
        return answer["result"]

    def open_producer(
        self, address: str, codec: str = "none", acks: str = "all", idempotent: bool = True
    ) -> None:
        self.run("open_producer", address=address, codec=codec, acks=acks, idempotent=idempotent)

    def send(self, topic: str, messages: Sequence[Message], partition: int = 0) -> None:
        """Queues the messages, and does not wait for the broker."""
        self.run("send", topic=topic, partition=partition, records=[asdict(m) for m in messages])

    def close_producer(self) -> list[int]:
        """Waits for every acknowledgement, and returns the offsets in the order of sending."""
        return list(self.run("close_producer"))

    def open_consumer(
        self,
        address: str,
        topic: str,
        partition: int = 0,
        offset: int = 0,
        timestamp: int | None = None,
    ) -> None:
        """Starts at the timestamp if there is one, or else at the offset."""
        place = {"partition": partition, "offset": offset, "timestamp": timestamp}
        self.run("open_consumer", address=address, topic=topic, **place)

    def poll(self, count: int) -> list[Consumed]:
        consumed = []
        for each in self.run("poll", count=count):
            content = each["record"]
            message = Message(**content | {"headers": tuple(map(tuple, content["headers"]))})
            consumed.append(Consumed(each["offset"], each["log_append_time"], message))
        return consumed

    def close_consumer(self) -> None:
        self.run("close_consumer")
