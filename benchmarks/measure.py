"""Timing and printing."""

from __future__ import annotations

import json
import logging
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

logging.getLogger("scanjudge").setLevel(logging.ERROR)

# A child's peak memory starts at its parent's, so a small process in between does the measuring.
_LAUNCHER = """
import json, resource, subprocess, sys, time
if cap := int(sys.argv[1]):
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
start = time.perf_counter()
status = subprocess.call(sys.argv[2:], stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([status, time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6]))
"""


class Usage(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float  # resident, of the largest single process


def stay_on_one_core() -> None:
    """With all that this process starts. A virtual machine's cores need not be equally fast."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])


def _once(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def cpu_seconds(function: Callable[[], object], budget_s: float = 2.0) -> float:
    """The median CPU time of as many calls as fit the budget. A first call warms up, unless it is very long."""
    if (first := _once(function)) > 4 * budget_s:
        return first
    times = [_once(function)]
    while sum(times) < budget_s:
        times.append(_once(function))
    return statistics.median(times)


def in_turns(functions: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """The median CPU time of each function, calling one after the other in every round."""
    return list(map(statistics.median, zip(*([*map(_once, functions)] for _ in range(rounds)), strict=True)))


def command_usage(
    *arguments: object, expect: int = 0, cap_bytes: int = 0, env: Mapping[str, str] | None = None
) -> Usage:
    """Of one `scanjudge` command, start-up included. A cap limits its whole address space."""
    return python_usage("-m", "scanjudge", *arguments, expect=expect, cap_bytes=cap_bytes, env=env)


def python_usage(
    *arguments: object, expect: int = 0, cap_bytes: int = 0, env: Mapping[str, str] | None = None
) -> Usage:
    line = [sys.executable, "-c", _LAUNCHER, str(cap_bytes), sys.executable, *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, check=True, env=env)
    status, *usage = json.loads(done.stdout)
    if status != expect:
        raise SystemExit(f"exit {status}, expected {expect}:\n{done.stderr}")
    return Usage(*usage)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
