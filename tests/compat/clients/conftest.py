"""The client libraries' drivers, started once each."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.drivers import LIBRARIES, Driver


@pytest.fixture(scope="package")
def drivers(run_directory: Path) -> Iterator[dict[str, Driver]]:
    with ExitStack() as stack:
        yield {
            library: stack.enter_context(Driver(library, run_directory / f"{library}.log"))
            for library in LIBRARIES
        }


@pytest.fixture(params=LIBRARIES)
def driver(request: pytest.FixtureRequest, drivers: dict[str, Driver]) -> Driver:
    return drivers[request.param]
