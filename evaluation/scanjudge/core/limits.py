"""Bounds on what a submission may ask the evaluator to read, and on a batch that must fit the memory."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from scanjudge.core.errors import is_out_of_memory

Result = TypeVar("Result")


@dataclass(frozen=True)
class Limits:
    """The defaults lie above real use: 3,000 full-size CTs, in a zip of 100 GB."""

    max_voxels: int = 1 << 30  # per file; 1024 x 1024 x 1024
    max_files: int = 100_000  # files and folders, or members of a zip
    max_bytes: int = 4 * 10**12  # all members of a zip, expanded
    max_depth: int = 32  # folders above a file


DEFAULT_LIMITS = Limits()


class Batched(Protocol):
    batch_size: int


def with_halving(runner: Batched, attempt: Callable[[], Result], items: int = sys.maxsize) -> Result:
    """Halves the runner's batch size, for good, until `attempt` has enough memory. At one, its error is raised."""
    while True:
        try:
            return attempt()
        except Exception as error:
            if not is_out_of_memory(error) or min(runner.batch_size, items) == 1:
                raise
        runner.batch_size = min(runner.batch_size, items) // 2
