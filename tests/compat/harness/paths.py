"""Where the suite finds its tools and keeps its files."""

import subprocess
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
KAFKA_SCRIPT = ROOT / "scripts" / "kafka"
TOOLS = ROOT / "target" / "compat"
# Not the system's temporary directory: Klamm refuses tmpfs.
RUNS = TOOLS / "runs"

# The suite's JVMs live for seconds, so they are tuned to start quickly.
QUICK_JVM = ["-Xmx512M", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]


@cache
def kafka_classpath() -> str:
    return subprocess.check_output([KAFKA_SCRIPT, "classpath"], text=True).strip()
