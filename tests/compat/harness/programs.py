"""Runs command-line clients."""

import subprocess
from pathlib import Path

from harness.brokers import KAFKA_ENVIRONMENT
from harness.paths import KAFKA_SCRIPT
from harness.waiting import PATIENCE_S


def run(*command: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        command,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        env=KAFKA_ENVIRONMENT,
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done


def kafka_tool(name: str, address: str, *arguments: str, stdin: str = "") -> str:
    command = [str(KAFKA_SCRIPT), "tool", name, "--bootstrap-server", address, *arguments]
    return run(*command, stdin=stdin).stdout
