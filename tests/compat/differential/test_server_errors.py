"""Bad input for which Kafka has no error of its own, and answers UNKNOWN_SERVER_ERROR."""

from harness.batches import CODECS, COMPRESSORS, Record, batch, encode_records
from harness.differential import differential
from harness.errors import Error
from harness.probe import Probe
from harness.requests import LATEST, fetch, list_offsets, read, time_query
from harness.wire import FETCH, LIST_OFFSETS, PRODUCE

from .test_produce import codecs_of
from .test_produce_validation import refuse_all

UNKNOWN = Error.UNKNOWN_SERVER_ERROR


@differential(PRODUCE)
def test_an_unreadable_batch_is_refused(probe: Probe) -> None:
    batches = {
        "codec 5": batch(flags=5),
        "codec 7": batch(flags=7),
    }
    for codec in codecs_of(probe)[1:]:
        whole = COMPRESSORS[CODECS.index(codec)](encode_records([Record()]))
        batches[f"garbage as {codec}"] = batch(codec=codec, payload=b"not compressed at all")
        batches[f"{codec} cut short"] = batch(codec=codec, payload=whole[:20])
    refuse_all(probe, [(label, data, UNKNOWN) for label, data in batches.items()])


@differential(FETCH)
def test_a_fetch_with_impossible_settings_is_refused(probe: Probe) -> None:
    topic = probe.create()
    probe.append(topic, batch())
    probe.check("negative limit for the response", fetch(read(topic), max_bytes=-1), UNKNOWN)
    probe.check("negative limit for the partition", fetch(read(topic, max_bytes=-1)), UNKNOWN)
    probe.check("isolation level 2", fetch(read(topic), isolation_level=2), UNKNOWN)


@differential(LIST_OFFSETS, since=2)
def test_a_search_with_an_unknown_isolation_level_is_refused(probe: Probe) -> None:
    request = list_offsets(time_query(probe.create(), LATEST), isolation_level=2)
    probe.check("isolation level 2", request, UNKNOWN)
