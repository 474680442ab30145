"""Waiting for a condition, with a limit that only a fault should reach."""

import time
from collections.abc import Callable
from typing import TypeVar

PATIENCE_S = 60

T = TypeVar("T")


def wait_for(what: str, attempt: Callable[[], T | None]) -> T:
    """Repeats `attempt` until it returns something true, and returns that."""
    deadline = time.monotonic() + PATIENCE_S
    while not (result := attempt()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE_S} s for {what}")
        time.sleep(0.005)
    return result


def now_ms() -> int:
    return time.time_ns() // 1_000_000
