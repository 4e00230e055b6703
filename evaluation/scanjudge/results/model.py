"""What an evaluation produces."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from scanjudge.core.errors import ChallengeError, Finding, ScanjudgeError
from scanjudge.core.types import Record
from scanjudge.core.version import __version__

DETAILS_FORMAT = 1


@dataclass(frozen=True)
class Key:
    """A name in metrics.json. `metric` and `part` (a region or dataset) say what it is made of."""

    name: str
    higher_is_better: bool
    metric: str
    part: str | None = None

    def prefixed(self, prefix: str) -> Key:
        return replace(self, name=prefix + self.name)


@dataclass
class TaskResult:
    """`references` holds a digest per case, by which `rank` can tell that two runs had the same ground truth.

    `extras` go into details.json as they are. `resampling` holds records that are written beside it.
    """

    scores: dict[str, float] = field(default_factory=dict)
    per_case: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, str] = field(default_factory=dict)
    references: dict[str, str] = field(default_factory=dict)
    notices: list[Finding] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)
    resampling: dict[str, Record] = field(default_factory=dict)


def key_prefixes(kinds: dict[str, str]) -> dict[str, str]:
    """Task id -> prefix of its keys: nothing, unless another task has the same kind."""
    times = Counter(kinds.values())
    return {task: f"{task.replace('.', '_')}_" if times[kind] > 1 else "" for task, kind in kinds.items()}


def require_distinct(keys: list[Key]) -> None:
    if repeated := [name for name, times in Counter(key.name for key in keys).items() if times > 1]:
        raise ChallengeError(f"Two scores would share the key {repeated[0]}; rename a task or a region.")


def task_details(kind: str, keys: list[Key], prefix: str, result: TaskResult | None) -> dict[str, Any]:
    """One task's entry in details.json. Without a result, the task was not entered."""
    keys = keys if result else []
    entered, result = result is not None, result or TaskResult(notices=[Finding("", "this task was not entered")])
    for key in keys:
        if not math.isfinite(result.scores.get(key.name, math.nan)):
            raise ScanjudgeError(f"{key.name} could not be computed, so nothing was scored.")
    return {
        "kind": kind,
        "entered": entered,
        "scores": {prefix + key.name: float(result.scores[key.name]) for key in keys},
        "keys": [asdict(key.prefixed(prefix)) for key in keys],
        "per_case": result.per_case,
        **result.extras,
        "provenance": {
            "version": __version__,
            "settings": result.settings,
            "weights": result.weights,
            "references": result.references,
        },
        "notices": [str(notice) for notice in result.notices],
    }


@dataclass(frozen=True)
class Result:
    """`details` is what details.json holds, and `metrics` what metrics.json holds."""

    details: dict[str, Any]
    nested: bool = False

    @property
    def scores(self) -> dict[str, float]:
        """Every key, unrounded."""
        return {name: value for task in self.details["tasks"].values() for name, value in task["scores"].items()}

    @property
    def metrics(self) -> dict[str, Any]:
        flat = {name: round(value, 4) + 0.0 for name, value in self.scores.items()}  # + 0.0 turns -0.0 into 0.0
        return {"metrics": flat} if self.nested else flat

    @property
    def notices(self) -> list[str]:
        tasks = self.details["tasks"].values()
        return [*self.details["notices"], *(notice for task in tasks for notice in task["notices"])]

    def __repr__(self) -> str:
        return f"Result({self.metrics})"
