"""The brokers that tests share, and the options that choose the subject."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

import pytest

from harness.brokers import Broker, Kafka, Klamm
from harness.paths import ROOT, RUNS
from harness.probe import Probe

_test_numbers = count(1)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--subject", choices=["klamm", "kafka"], default="klamm")
    parser.addoption("--klamm", type=Path, default=ROOT / "target" / "debug" / "klamm")


@pytest.fixture(scope="session")
def run_directory(request: pytest.FixtureRequest) -> Iterator[Path]:
    """Holds this run's data and logs, which stay if a test fails."""
    RUNS.mkdir(parents=True, exist_ok=True)
    directory = Path(tempfile.mkdtemp(dir=RUNS, prefix="run-"))
    yield directory
    if not request.session.testsfailed:
        shutil.rmtree(directory)


@pytest.fixture(scope="session")
def new_broker(pytestconfig: pytest.Config, run_directory: Path) -> Callable[..., Broker]:
    """Makes a broker, not yet started, for the role "kafka" or "subject"."""

    def make(role: str, purpose: str, settings: dict[str, str] | None = None) -> Broker:
        directory = run_directory / f"{purpose}-{role}"
        if "kafka" in (role, pytestconfig.getoption("subject")):
            return Kafka(directory, settings or {})
        return Klamm(pytestconfig.getoption("klamm").resolve(), directory, settings or {})

    return make


@pytest.fixture(scope="session")
def kafka(new_broker: Callable[..., Broker]) -> Iterator[Broker]:
    with new_broker("kafka", "shared") as broker:
        yield broker


@pytest.fixture(scope="session")
def subject(new_broker: Callable[..., Broker]) -> Iterator[Broker]:
    with new_broker("subject", "shared") as broker:
        yield broker


@pytest.fixture
def prefix() -> str:
    """Starts the names of this test's topics."""
    return f"t{next(_test_numbers):04}"


@pytest.fixture
def probe(subject: Broker, prefix: str) -> Iterator[Probe]:
    with Probe(subject, prefix) as probe:
        yield probe
