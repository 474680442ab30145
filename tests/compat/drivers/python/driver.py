"""Drives kafka-python for the suite. harness/drivers.py describes the commands."""

import json
import logging
import sys
import time
from typing import Any

from kafka import KafkaConsumer, KafkaProducer, TopicPartition

PATIENCE_S = 60


def to_bytes(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


def to_text(data: bytes | None) -> str | None:
    return None if data is None else data.decode()


class Driver:
    def open_producer(self, address: str, codec: str, acks: str, idempotent: bool) -> None:
        self.sent: list[Any] = []
        self.producer = KafkaProducer(
            bootstrap_servers=address,
            compression_type=None if codec == "none" else codec,
            acks=-1 if acks == "all" else int(acks),
            enable_idempotence=idempotent,
        )

    def send(self, topic: str, partition: int, records: list[dict[str, Any]]) -> None:
        for record in records:
            acknowledgement = self.producer.send(
                topic,
                partition=partition,
                key=to_bytes(record["key"]),
                value=to_bytes(record["value"]),
                headers=[(name, to_bytes(value)) for name, value in record["headers"]],
                timestamp_ms=record["timestamp"],
            )
            self.sent.append(acknowledgement)

    def close_producer(self) -> list[int]:
        try:
            return [acknowledgement.get(PATIENCE_S).offset for acknowledgement in self.sent]
        finally:
            self.producer.close(PATIENCE_S)

    def open_consumer(
        self, address: str, topic: str, partition: int, offset: int, timestamp: int | None
    ) -> None:
        # A silent jump to another offset would hide lost records.
        self.consumer = KafkaConsumer(
            bootstrap_servers=address, auto_offset_reset="none", fetch_max_wait_ms=100
        )
        source = TopicPartition(topic, partition)
        self.consumer.assign([source])
        if timestamp is not None:
            offset = self.consumer.offsets_for_times({source: timestamp})[source].offset
        self.consumer.seek(source, offset)

    def poll(self, count: int) -> list[dict[str, Any]]:
        deadline = time.monotonic() + PATIENCE_S
        received: list[Any] = []
        while len(received) < count:
            if time.monotonic() > deadline:
                raise TimeoutError(f"only {len(received)} of {count} records came")
            for records in self.consumer.poll(100, count - len(received)).values():
                received += records
        return [
            {
                "offset": record.offset,
                "log_append_time": record.timestamp_type == 1,
                "record": {
                    "key": to_text(record.key),
                    "value": to_text(record.value),
                    "headers": [(name, to_text(value)) for name, value in record.headers],
                    "timestamp": record.timestamp,
                },
            }
            for record in received
        ]

    def close_consumer(self) -> None:
        self.consumer.close()


def main() -> None:
    logging.basicConfig(level=logging.WARNING)
    driver = Driver()
    for line in sys.stdin:
        fields = json.loads(line)
        try:
            answer = {"result": getattr(driver, fields.pop("op"))(**fields)}
        except Exception as failure:
            answer = {"error": repr(failure)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
