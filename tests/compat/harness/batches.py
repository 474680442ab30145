"""Builds record batches, well formed or not, and reads stored ones with kafka-python."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kafka import codec as codecs
from kafka.record import MemoryRecords
from kafka.record.util import calc_crc32c

from harness.waiting import now_ms
from harness.wire import Fields

# Recent enough to escape retention, and too old to pass for a broker's own clock.
T0 = now_ms() - 3_600_000

# In the order of their numbers in a batch's attributes.
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
COMPRESSORS: list[Callable[[bytes], bytes]] = [
    bytes,
    codecs.gzip_encode,
    codecs.snappy_encode,
    codecs.lz4_encode,
    codecs.zstd_encode,
]

LOG_APPEND_TIME = 0x08
TRANSACTIONAL = 0x10
CONTROL = 0x20


@dataclass(frozen=True)
class Record:
    value: bytes | None = b"value"
    key: bytes | None = b"key"
    headers: Sequence[tuple[bytes | None, bytes | None]] = ()
    timestamp: int = T0


def varint(number: int) -> bytes:
    rest = (number << 1) ^ (number >> 63)
    encoded = bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])


def sized(content: bytes | None) -> bytes:
    return varint(-1) if content is None else varint(len(content)) + content


def record_body(record: Record, offset_delta: int = 0, base_timestamp: int = T0) -> bytes:
    """A record without the length that precedes it."""
    deltas = varint(record.timestamp - base_timestamp) + varint(offset_delta)
    headers = b"".join(sized(key) + sized(value) for key, value in record.headers)
    content = sized(record.key) + sized(record.value) + varint(len(record.headers)) + headers
    return b"\0" + deltas + content


def encode_records(records: Sequence[Record], offset_deltas: Sequence[int] = ()) -> bytes:
    numbered = zip(records, offset_deltas or range(len(records)), strict=True)
    return b"".join(sized(record_body(r, delta, records[0].timestamp)) for r, delta in numbered)


def batch(
    records: Sequence[Record] = (Record(),),
    codec: str = "none",
    *,
    producer: tuple[int, int, int] = (-1, -1, -1),
    flags: int = 0,
    base_offset: int = 0,
    leader_epoch: int = -1,
    magic: int = 2,
    count: int | None = None,
    last_offset_delta: int | None = None,
    max_timestamp: int | None = None,
    payload: bytes | None = None,
) -> bytes:
    """A batch whose header describes `records`, except where a keyword says otherwise.

    `producer` is id, epoch and first sequence. `payload` replaces the compressed records.
    """
    number = CODECS.index(codec)
    timestamps = [record.timestamp for record in records] or [T0]
    checked = struct.pack(
        ">hiqqqhii",
        number | flags,
        len(records) - 1 if last_offset_delta is None else last_offset_delta,
        timestamps[0],
        max(timestamps) if max_timestamp is None else max_timestamp,
        *producer,
        len(records) if count is None else count,
    )
    checked += COMPRESSORS[number](encode_records(records)) if payload is None else payload
    rest = struct.pack(">ibI", leader_epoch, magic, calc_crc32c(checked)) + checked
    return struct.pack(">qi", base_offset, len(rest)) + rest


def batch_of_size(size_bytes: int) -> bytes:
    value_bytes = size_bytes
    # More than one step only when a length field shrinks with the value.
    while excess_bytes := len(candidate := batch([Record(bytes(value_bytes))])) - size_bytes:
        value_bytes -= excess_bytes
    return candidate


def timed(*delays_ms: int, codec: str = "none") -> bytes:
    """A batch with a record at each of these times after `T0`."""
    return batch([Record(timestamp=T0 + delay_ms) for delay_ms in delays_ms], codec)


def read_batches(data: bytes) -> list[Fields]:
    """Decodes the whole batches. Like a client, it skips a last one that a byte limit cut."""
    return [
        {
            "base_offset": each.base_offset,
            "leader_epoch": each.leader_epoch,
            "magic": each.magic,
            "crc_matches": each.validate_crc(),
            "codec": CODECS[each.compression_type],
            "attributes": each.attributes,
            "last_offset_delta": each.last_offset_delta,
            "first_timestamp": each.first_timestamp,
            "max_timestamp": each.max_timestamp,
            "producer_id": each.producer_id,
            "producer_epoch": each.producer_epoch,
            "base_sequence": each.base_sequence,
            "contents": [
                {
                    "offset": record.offset,
                    "timestamp": record.timestamp,
                    "key": record.key,
                    "value": record.value,
                    "headers": record.headers,
                }
                for record in each
            ],
        }
        for each in MemoryRecords(data)
    ]
