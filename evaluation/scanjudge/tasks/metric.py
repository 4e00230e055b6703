"""A metric is one record. The schema, keys, starter file, report, ranking and docs' table derive from it."""

from __future__ import annotations

import math
import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import numpy as np

from scanjudge.core.errors import Finding, PluginError, ScanjudgeError, blame_plugin
from scanjudge.core.schema import Settings
from scanjudge.ground_truth.bundles import HOME
from scanjudge.results.cases import Term, mean
from scanjudge.results.keys import FAILED, WEIGHTED, Key, MetricFacts


class LeftOut(Enum):
    LEFT_OUT = "left out"


LEFT_OUT = LeftOut.LEFT_OUT  # returned for a case that does not count; None would hide a forgotten `return`
THE_SET = "the whole set"
_LARGEST = 1e150  # its square, which a standard deviation needs, is still a float


@dataclass(frozen=True, kw_only=True)
class Metric:
    """`compute`, `counts` and a callable `worst` get the kind's subject, such as a `Pair`, then any `settings`."""

    name: str  # as `metrics` lists it in eval_spec.yaml
    key: str  # as metrics.json has it
    higher_is_better: bool
    kind: str = ""  # the kind of task that a plug-in's metric is for
    unit: str = ""
    best: float | None = None  # what a case that was left out counts as, where entries are compared case by case
    worst: float | Callable[..., float] | None = None  # what a failed case gets under `on_missing: worst`
    description: str = ""
    settings: type[Settings] | None = None  # its fields are keys of eval_spec.yaml; metrics may share a class
    compute: Callable[..., Any] | None = None  # None where the kind's own code computes the metric
    reduce: Callable[[list[Any]], float] | None = None  # turns the cases' tuples into one score for the set
    counts: Callable[..., Mapping[str, float]] | None = None  # further values for the details, such as lesions found
    whole_set: bool = False  # not a mean over cases; `reduce` implies it
    resamples: int = 1000  # fewer for a metric that is costly to recompute
    caveat: str = ""  # shown wherever the metric has an interval or a rank
    plugin: str = ""  # this and `found_in` are filled in by the registry
    found_in: str = ""  # `module:attribute` of the metric or of its kind

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z_][a-z0-9_]*", self.name) or self.name in (FAILED, WEIGHTED):
            raise ValueError(f"{self.name!r} cannot name a metric; use lower-case letters, digits and underscores")
        if not re.fullmatch(r"\w[\w@+-]*", self.key):
            raise ValueError(f"{self.key!r} cannot be a key; use letters, digits and underscores")
        if self.best is not None and isinstance(self.worst, int | float):  # noqa: SIM102
            if (self.best > self.worst) != self.higher_is_better:
                raise ValueError(f"{self.name}: best and worst contradict higher_is_better")

    def __call__(self, *arguments: Any) -> Any:
        """A decorated function can still be called."""
        assert self.compute
        return self.compute(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker looks the record up, since its functions may be lambdas, which cannot be pickled.
        return _look_up, (self.found_in, self.name, self.plugin)

    @property
    def facts(self) -> MetricFacts:
        whole_set = self.whole_set or self.reduce is not None
        return MetricFacts(self.key, self.unit, self.best, whole_set, self.resamples, self.caveat, self.plugin)

    @property
    def score_key(self) -> Key:
        return Key(self.key, self.higher_is_better, self.name)

    def value(self, case: str, subject: object, settings: Settings | None, failed: bool) -> Any:
        """A finite number, a term for `reduce`, or `LEFT_OUT`. A failed case's subject has an empty prediction."""
        function = self.worst if failed and self.reduce is None else self.compute
        with self._blamed(case):
            value = function(*self._arguments(subject, settings)) if callable(function) else function
        if value is LEFT_OUT:
            return value
        if self.reduce is None:
            return self.number(case, value)
        if not (isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim)):
            raise self._unusable(case, "did not return a tuple of numbers, which `reduce` needs", value)
        return self._numbers(case, value)

    def further_values(self, case: str, subject: object, settings: Settings | None) -> dict[str, float]:
        with self._blamed(case):
            counts = dict(self.counts(*self._arguments(subject, settings))) if self.counts else {}
        numbers = {name: self.number(case, count) for name, count in counts.items()}
        return numbers | {name: count for name, count in counts.items() if type(count) is int}

    def reduced(self, terms_by_part: Sequence[Sequence[Term | None]]) -> float | None:
        """The mean over the parts of each one's reduction, or None if every case was left out."""
        assert self.reduce
        copied = _private_copy if self.plugin else tuple
        counted = [[copied(term) for term in terms if term is not None] for terms in terms_by_part]
        with self._blamed(THE_SET):
            scores = [self.reduce(terms) for terms in counted if terms]
        return mean([self.number(THE_SET, score) for score in scores]) if scores else None

    def _arguments(self, subject: object, settings: Settings | None) -> tuple[object, ...]:
        return (subject, settings) if self.settings else (subject,)

    def _blamed(self, case: str) -> AbstractContextManager[None]:
        return blame_plugin(case, f"the metric {self.name} of {self.plugin}") if self.plugin else nullcontext()

    def _numbers(self, case: str, values: Any) -> Any:
        if isinstance(values, np.ndarray):
            values = values.tolist()
        if isinstance(values, tuple | list):
            return [self._numbers(case, value) for value in values]
        return self.number(case, values)

    def number(self, case: str, value: Any) -> float:
        """`value` as a finite float. Anything else is the metric's fault."""
        if isinstance(value, np.ndarray) and value.ndim == 0:
            value = value.tolist()  # None, if it is masked
        if not isinstance(value, int | float | np.integer | np.floating | np.bool_):
            raise self._unusable(case, "did not return a number", value)
        try:
            number = float(value)
        except OverflowError:
            number = math.inf
        if not math.isfinite(number):
            raise self._unusable(case, "returned NaN or infinity", number)
        if self.plugin and abs(number) > _LARGEST:
            raise self._unusable(case, "returned a number too large to average", number)
        return number

    def _unusable(self, case: str, fault: str, value: object) -> ScanjudgeError:
        if not self.plugin:
            return UndefinedScoreError(f"{self.key} could not be computed, so nothing was scored.")
        return PluginError(Finding(case, f"the metric {self.name} of {self.plugin} {fault}", f"got {value!r:.100}"))


def is_shipped(plugin: str) -> bool:
    """Whether the plug-in of that name comes with one of our bundles."""
    return (HOME / plugin).parent != HOME and (HOME / plugin).is_file()


def _private_copy(term: Term) -> Term:
    return tuple(list(_private_copy(value)) if isinstance(value, list | tuple) else value for value in term)


def _look_up(found_in: str, name: str, plugin: str) -> Metric:
    found = pkgutil.resolve_name(found_in)
    record: Metric = found if isinstance(found, Metric) else next(m for m in found.metrics if m.name == name)
    return replace(record, found_in=found_in, plugin=plugin)


class UndefinedScoreError(ScanjudgeError):
    """A metric has no value on these cases."""


def metric(
    kind: str, *, key: str, higher_is_better: bool, name: str | None = None, **facts: Any
) -> Callable[[Callable[..., Any]], Metric]:
    """Makes a function a metric of that kind of task, named after it. `facts` are further fields of `Metric`."""

    def record(function: Callable[..., Any]) -> Metric:
        summary = " ".join((function.__doc__ or "").strip().split("\n\n")[0].split())
        return Metric(
            name=(name or function.__name__).lower(),
            key=key,
            higher_is_better=higher_is_better,
            kind=kind,
            compute=function,
            **{"description": summary, **facts},
        )

    return record
