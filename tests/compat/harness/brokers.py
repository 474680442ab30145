"""Klamm and Kafka as child processes that start, stop and start again on the same port."""

import os
import re
import socket
import subprocess
from abc import ABC, abstractmethod
from contextlib import closing
from pathlib import Path
from typing import Self

from harness.paths import KAFKA_SCRIPT, QUICK_JVM
from harness.waiting import PATIENCE_S, wait_for
from harness.wire import METADATA, Connection

NODE_ID = 1
# Not 1, so that a test can tell the default from a constant.
DEFAULT_PARTITIONS = 2
KAFKA_ENVIRONMENT = os.environ | {"KAFKA_JVM_OPTIONS": " ".join(QUICK_JVM)}


class Broker(ABC):
    def __init__(self, directory: Path, settings: dict[str, str]) -> None:
        directory.mkdir(parents=True)
        self.directory = directory
        self.data = directory / "data"
        self.log = directory / "output.log"
        self.port = 0
        common = {"node.id": NODE_ID, "num.partitions": DEFAULT_PARTITIONS}
        self._settings = [f"{key}={value}" for key, value in (common | settings).items()]

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @abstractmethod
    def _command(self) -> list[str]: ...

    @abstractmethod
    def _is_ready(self, output: str) -> bool: ...

    def start(self) -> None:
        with self.log.open("ab") as log:
            earlier_bytes = log.tell()
            self.process = subprocess.Popen(
                self._command(), stdout=log, stderr=log, env=KAFKA_ENVIRONMENT
            )

        def is_ready() -> bool:
            output = self.log.read_bytes()[earlier_bytes:].decode(errors="replace")
            assert self.process.poll() is None, f"the broker did not start:\n{output}"
            return self._is_ready(output)

        try:
            wait_for(f"the broker in {self.directory} to start", is_ready)
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait(PATIENCE_S)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        # `returncode` is set only if `stop` or `kill` has waited for the process.
        status = self.process.poll() if self.process.returncode is None else None
        self.kill()
        assert status is None, f"the broker ended by itself with status {status}: see {self.log}"


class Klamm(Broker):
    def __init__(self, binary: Path, directory: Path, settings: dict[str, str]) -> None:
        # Two shards, whatever the host has, so that requests cross between them.
        cpus = sorted(os.sched_getaffinity(0))
        own = {"shard.cpus": f"{cpus[0]},{cpus[-1]}", "journal.bytes": "8388608"}
        super().__init__(directory, own | settings)
        self._binary = binary

    def _command(self) -> list[str]:
        own = [f"listeners=PLAINTEXT://{self.address}", f"log.dirs={self.data}"]
        overrides = [word for each in own + self._settings for word in ("--override", each)]
        return [str(self._binary), "serve", *overrides]

    def _is_ready(self, output: str) -> bool:
        if found := re.search(r"Klamm is listening on 127\.0\.0\.1:(\d+) \(PLAINTEXT\)", output):
            self.port = int(found[1])
        return found is not None

    def stop(self) -> None:
        super().stop()
        assert self.process.returncode == 0, f"SIGTERM did not stop Klamm cleanly: see {self.log}"


class Kafka(Broker):
    def __init__(self, directory: Path, settings: dict[str, str]) -> None:
        own = {
            # One node cannot hold three copies, so Kafka has no coordinators, like Klamm.
            "offsets.topic.replication.factor": "3",
            "transaction.state.log.replication.factor": "3",
            "share.coordinator.state.topic.replication.factor": "3",
            # A killed node may register again only when its old session has run out.
            "broker.session.timeout.ms": "6000",
            "broker.heartbeat.interval.ms": "500",
        }
        super().__init__(directory, own | settings)
        with socket.socket() as first, socket.socket() as second:
            first.bind(("127.0.0.1", 0))
            second.bind(("127.0.0.1", 0))
            self.port = first.getsockname()[1]
            self._controller_port = second.getsockname()[1]

    def _command(self) -> list[str]:
        place = [self.directory, self.port, self._controller_port]
        return [str(KAFKA_SCRIPT), "node", *map(str, place), *self._settings]

    def _is_ready(self, output: str) -> bool:
        try:
            with closing(Connection(self.port)) as connection:
                reply = connection.receive(connection.send(METADATA, 1, {"topics": []}))
        except ConnectionRefusedError:
            return False
        return bool(reply.get("brokers"))
