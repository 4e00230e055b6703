"""Checks the ground truth, fetches weights and stores the references' features."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from scanjudge.contract.offers import Preparing
from scanjudge.contract.task import Context
from scanjudge.core.console import announce
from scanjudge.core.errors import ChallengeError, Finding, GroundTruthError, PluginError
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.engine.audit import audit
from scanjudge.engine.load import load_tasks, task_folders
from scanjudge.execution.runner import open_runner

if TYPE_CHECKING:
    from distributed import Client


@contextmanager
def for_the_organiser() -> Iterator[None]:
    """No participant reads these commands' errors, so they can say all that is known."""
    try:
        yield
    except GroundTruthError as error:
        culprit = "A plug-in" if isinstance(error, PluginError) else "The ground truth"
        raise ChallengeError(f"{culprit} is at fault: {error.finding}") from None


def prepare(
    ground_truth: str | Path,
    *,
    weights: str | Path | None = None,
    offline: bool = False,
    cache: str | Path | None = None,
    workers: int | None = None,
    device: str = "auto",
    batch_size: int | None = None,
    scheduler: str | Path | Client | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> list[str]:
    """Returns the warnings. A task whose references will be mounted later gets its weights only."""
    warnings: list[str] = []
    with for_the_organiser(), open_runner(workers, device, batch_size, cache, scheduler) as runner:
        context = Context(runner, limits, Path(weights) if weights else None, offline)
        tasks = load_tasks(task_folders(Path(ground_truth), allow_empty=True, reveal=True, limits=limits))

        def tell(findings: list[Finding]) -> None:
            announce(findings, hide_cases=False)
            warnings.extend(map(str, findings))

        for loaded in tasks:
            tell([*loaded.notices, *audit(loaded, loaded.context(context))])
        for loaded in tasks:
            tell(loaded.kind.offer(Preparing).prepare(loaded.task, loaded.context(context)))
    return warnings
