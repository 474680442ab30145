"""Turns a scenario into a test that plays it to Kafka and to the subject, and compares."""

import traceback
from collections.abc import Callable

import pytest

from harness.brokers import Broker
from harness.probe import Probe
from harness.transcript import report_differences
from harness.wire import Api

Scenario = Callable[[Probe], None]


def differential(
    api: Api, *, since: int = 0, until: int = 0x7FFF
) -> Callable[[Scenario], Callable[..., None]]:
    """Plays the scenario once for each version of `api` that Kafka serves, within the bounds."""
    versions = [version for version in api.versions if since <= version <= until]
    assert versions, f"Kafka serves no version of {api.name} from {since} to {until}"

    def decorate(scenario: Scenario) -> Callable[..., None]:
        @pytest.mark.parametrize("version", versions, ids="v{}".format)
        def test(kafka: Broker, subject: Broker, prefix: str, version: int) -> None:
            with (
                Probe(kafka, prefix, api, version) as reference,
                Probe(subject, prefix, api, version) as candidate,
            ):
                play(scenario, reference, candidate)

        return test

    return decorate


def play(scenario: Scenario, reference: Probe, candidate: Probe) -> None:
    scenario(reference)
    assert reference.transcript.exchanges, "the scenario compares nothing"
    if reference.surprises:
        lines = ["The scenario is wrong about Kafka:", *reference.surprises]
        pytest.fail("\n".join(lines), pytrace=False)

    failure = ""
    try:
        scenario(candidate)
    except Exception:
        # The replies before the failure usually explain it, so report both.
        failure = "\nThe scenario then failed on the subject:\n" + traceback.format_exc()
    if report := report_differences(reference.transcript, candidate.transcript) + failure:
        pytest.fail(report, pytrace=False)
    assert len(candidate.transcript.exchanges) == len(reference.transcript.exchanges)
