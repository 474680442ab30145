"""Produce: sequences, retries and producer epochs."""

from harness.batches import Record, batch
from harness.differential import differential
from harness.errors import Error
from harness.probe import Probe
from harness.replies import partition
from harness.requests import produce, write
from harness.wire import PRODUCE

OUT_OF_ORDER = Error.OUT_OF_ORDER_SEQUENCE_NUMBER
LAST_SEQUENCE = 2**31 - 1

# A label, the batch's epoch, first sequence and record count, and its offset or its error.
Step = tuple[str, int, int, int, int | Error]


def follow(probe: Probe, steps: list[Step]) -> None:
    """Sends one producer's batches to a partition that holds one record, at offset 0."""
    topic = probe.create()
    probe.append(topic, batch())
    producer_id = probe.new_producer_id()
    for label, epoch, sequence, count, result in steps:
        data = batch([Record()] * count, producer=(producer_id, epoch, sequence))
        expect, offset = (result, -1) if isinstance(result, Error) else (Error.NONE, result)
        reply = probe.check(label, produce(write(topic, data)), expect)
        assert partition(reply)["base_offset"] == offset, label
    probe.compare("stored", probe.stored(topic))


@differential(PRODUCE)
def test_sequences_leave_no_gaps(probe: Probe) -> None:
    steps: list[Step] = [
        ("first", 0, 0, 3, 1),
        ("next", 0, 3, 2, 4),
        ("a gap", 0, 6, 1, OUT_OF_ORDER),
        ("inside a stored batch", 0, 1, 1, OUT_OF_ORDER),
        ("a retry with more records", 0, 3, 3, OUT_OF_ORDER),
        ("a retry with fewer records", 0, 3, 1, OUT_OF_ORDER),
        ("next, after the refusals", 0, 5, 1, 6),
    ]
    follow(probe, steps)


@differential(PRODUCE)
def test_a_retry_of_the_last_five_batches_gets_its_first_offset(probe: Probe) -> None:
    originals: list[Step] = [(f"batch {n}", 0, 2 * n, 2, 1 + 2 * n) for n in range(6)]
    retries: list[Step] = [(f"retry {n}", 0, 2 * n, 2, 1 + 2 * n) for n in (5, 1, 3, 2, 4, 1)]
    follow(probe, [*originals, *retries, ("sixth from last", 0, 0, 2, OUT_OF_ORDER)])


@differential(PRODUCE)
def test_a_new_epoch_starts_at_zero_and_fences_the_old(probe: Probe) -> None:
    steps: list[Step] = [
        ("first", 0, 0, 2, 1),
        ("new epoch, sequence carried on", 1, 2, 1, OUT_OF_ORDER),
        ("old epoch, not yet fenced", 0, 2, 1, 3),
        ("new epoch, same sequences as the first", 1, 0, 2, 4),
        ("old epoch", 0, 3, 1, Error.INVALID_PRODUCER_EPOCH),
        ("old epoch's retry", 0, 2, 1, Error.INVALID_PRODUCER_EPOCH),
        ("new epoch's retry", 1, 0, 2, 4),
        ("a leap to the last epoch", 0x7FFF, 0, 1, 6),
        ("negative epoch", -1, 0, 1, Error.INVALID_PRODUCER_EPOCH),
    ]
    follow(probe, steps)


@differential(PRODUCE)
def test_an_unknown_producer_may_start_anywhere_and_sequences_wrap(probe: Probe) -> None:
    steps: list[Step] = [
        ("near the end", 3, LAST_SEQUENCE - 2, 2, 1),
        ("across the end", 3, LAST_SEQUENCE, 3, 3),
        ("its retry", 3, LAST_SEQUENCE, 3, 3),
        ("past the end", 3, 2, 1, 6),
    ]
    follow(probe, steps)


@differential(PRODUCE)
def test_sequences_belong_to_one_producer_and_partition(probe: Probe) -> None:
    topic = probe.create(2)
    producer_ids = [probe.new_producer_id(), probe.new_producer_id(), 2**62]
    for sequence in (0, 0, 1):
        for number, producer_id in enumerate(producer_ids):
            data = batch(producer=(producer_id, 0, sequence))
            request = produce(write(topic, data), write(topic, data, 1), acks=1)
            probe.check(f"producer {number}, sequence {sequence}", request)
    assert probe.end_offset(topic) == 6


@differential(PRODUCE)
def test_a_retry_that_overtakes_its_originals_reply_is_stored_once(probe: Probe) -> None:
    topic = probe.create()
    producer_id = probe.new_producer_id()
    sequences = [0, 0, 1, 3, 2, 1, 3, 3]
    batches = [batch(producer=(producer_id, 0, sequence)) for sequence in sequences]
    in_flight = [probe.send(produce(write(topic, data))) for data in batches]
    probe.compare("replies", [probe.receive(pending) for pending in in_flight])
    assert probe.end_offset(topic) == 4


@differential(PRODUCE)
def test_a_retry_gets_its_first_log_append_time(probe: Probe) -> None:
    topic = probe.create(configs={"message.timestamp.type": "LogAppendTime"})
    request = produce(write(topic, batch(producer=(probe.new_producer_id(), 0, 0))))
    assert probe.check("original", request) == probe.check("retry", request)
