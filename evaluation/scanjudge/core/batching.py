"""Finds a batch size that fits the memory."""

import re
import sys
from collections.abc import Callable
from typing import Protocol, TypeVar

Result = TypeVar("Result")
_NO_MEMORY = re.compile("out of memory|can't allocate memory", re.IGNORECASE)  # torch's, on a GPU and on a CPU


class Batched(Protocol):
    batch_size: int


def is_out_of_memory(error: BaseException) -> bool:
    """Goes by name and wording, so that it needs no torch."""
    by_wording = isinstance(error, RuntimeError) and bool(_NO_MEMORY.search(str(error)))
    return by_wording or isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"


def with_halving(runner: Batched, attempt: Callable[[], Result], items: int = sys.maxsize) -> Result:
    """Halves the runner's batch size, for good, until `attempt` has enough memory. At one, its error is raised."""
    while True:
        try:
            return attempt()
        except Exception as error:
            if not is_out_of_memory(error) or min(runner.batch_size, items) == 1:
                raise
        runner.batch_size = min(runner.batch_size, items) // 2
