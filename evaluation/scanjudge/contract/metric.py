"""A metric is one record: it measures a case, and reduces the measurements under weights.

The schema, keys, starter file, report, ranking and docs' table derive from it.
"""

import math
import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

from scanjudge.contract.evidence import (
    Evidence,
    OfWholeSet,
    Pooled,
    Reduction,
    Scores,
    UnusableValueError,
    as_number,
    as_term,
    mean,
    no_better_than,
)
from scanjudge.core.errors import Finding, GroundTruthError, PluginError, ScanjudgeError, blame_plugin
from scanjudge.core.schema import Settings, changed_paths
from scanjudge.core.types import Array, Record
from scanjudge.ground_truth.task_files import is_shipped
from scanjudge.results.cases import Term
from scanjudge.results.keys import FAILED, WEIGHTED, Key, MetricFacts


class LeftOut(Enum):
    LEFT_OUT = "left out"


LEFT_OUT = LeftOut.LEFT_OUT  # returned for a case that does not count; None would hide a forgotten `return`
THE_SET = "the whole set"
_ROUNDING = 1e-5  # by which sums in float32 may pass a bound


class UndefinedScoreError(ScanjudgeError):
    """A metric has no value on these cases."""


class Matcher(NamedTuple):
    """A way of matching objects. Metrics that share it share their rows of lesions.csv."""

    name: str
    table: Callable[..., Array]  # one of `metrics.object_table`


@dataclass(frozen=True, kw_only=True)
class Metric:
    """Each function but `reduce` gets the kind's subject, such as a `Pair`, then any `settings`.

    `measure` gives a number for the default `reduce`, and a tuple for any other. `reduce` gets those `Measurements`
    or, without `measure`, the evidence that the kind's metrics share; then the weights and the settings.
    """

    name: str  # as `metrics` lists it in eval_spec.yaml
    key: str  # as metrics.json has it
    higher_is_better: bool
    measure: Callable[..., object] | None = None
    reduce: Reduction = mean
    kind: str = ""  # the kind of task that a plug-in's metric is for
    unit: str = ""
    best: float | None = None  # this and a number as `worst` also bound the intervals
    worst: float | Callable[..., float] | None = None  # what a failed case gets under `on_missing: worst`
    description: str = ""
    settings: type[Settings] | None = None  # its fields are keys of eval_spec.yaml; metrics may share a class
    counts: Callable[..., Mapping[str, float]] | None = None  # further values for the details, such as lesions found
    matcher: Matcher | None = None
    is_penalised: Callable[..., bool] | None = None  # whether its value holds a penalty in place of a distance
    resamples: int = 1000  # fewer for a metric that is costly to recompute
    centred: bool = False  # repeated cases bias it, so its resamples are moved onto its score
    caveat: str = ""  # shown wherever the metric has an interval or a rank
    plugin: str = ""  # this and `found_in` are filled in by the registry
    found_in: str = ""  # `module:attribute` of the metric or of its kind

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z_][a-z0-9_]*", self.name) or self.name in (FAILED, WEIGHTED):
            raise ValueError(f"{self.name!r} cannot name a metric; use lower-case letters, digits and underscores")
        if not re.fullmatch(r"\w[\w@+-]*", self.key):
            raise ValueError(f"{self.key!r} cannot be a key; use letters, digits and underscores")
        object.__setattr__(self, "best", _bound(self.best))
        object.__setattr__(self, "worst", self.worst if callable(self.worst) else _bound(self.worst))
        best, worst = self.best, self.facts.worst
        if best is not None and worst is not None and not (best > worst if self.higher_is_better else best < worst):
            raise ValueError(f"{self.name}: best and worst contradict higher_is_better")

    def __call__(self, *arguments: object) -> Any:
        """A decorated function can still be called."""
        assert self.measure
        return self.measure(*arguments)

    def __reduce__(self) -> tuple[object, ...]:
        # A worker looks the record up, since its functions may be lambdas, which cannot be pickled.
        return _look_up, (self.found_in, self.name, self.plugin)

    @property
    def whole_set(self) -> bool:
        """Whether it is anything but a mean of each case's number."""
        return self.reduce is not mean

    @cached_property
    def is_users(self) -> bool:
        """Whether it is neither built in nor part of a shipped bundle."""
        return bool(self.plugin) and not is_shipped(self.plugin)

    @property
    def facts(self) -> MetricFacts:
        worst = None if callable(self.worst) else self.worst
        return MetricFacts(
            self.key, self.unit, self.best, worst, self.whole_set, self.resamples, self.caveat, self.plugin
        )

    @property
    def score_key(self) -> Key:
        return Key(self.key, self.higher_is_better, self.name)

    def value(self, case: str, subject: object, settings: Settings | None, failed: bool) -> float | Term | LeftOut:
        """A finite number, a term for `reduce`, or `LEFT_OUT`. A failed case's subject has an empty prediction."""
        function = self.worst if failed and not self.whole_set else self.measure
        with self._blamed(case):
            value = function(*self._arguments(subject, settings)) if callable(function) else function
            if value is LEFT_OUT:
                return LEFT_OUT
            return as_term(value) if self.whole_set else self.within_best(case, as_number(value))

    def within_best(self, case: str, value: float) -> float:
        """A user's value beyond `best`, such as an error that has kept its sign, would win and look plausible."""
        if self.best is None or not self.is_users:
            return value
        excess = value - self.best if self.higher_is_better else self.best - value
        if excess > _ROUNDING * max(abs(self.best), 1):
            cause = f"the metric {self.name} of {self.plugin} gave a value that is better than its `best`"
            raise PluginError(Finding(case, cause, f"got {value:g}", "Mend the function, or else `best`."))
        return value

    def no_worse_than_failed(self, value: float, case: str, subject: object, settings: Settings | None) -> float:
        """So that leaving a hard case out gains nothing."""
        worst = self.value(case, subject, settings, failed=True)
        if not isinstance(worst, float):
            return value
        return max(value, worst) if self.higher_is_better else min(value, worst)

    def further_values(self, case: str, subject: object, settings: Settings | None) -> dict[str, float]:
        if self.counts is None:
            return {}
        with self._blamed(case):
            counts = self.counts(*self._arguments(subject, settings))
            return {name: count if type(count) is int else as_number(count) for name, count in counts.items()}

    def holds_penalty(self, subject: object, settings: Settings | None) -> bool:
        return self.is_penalised is not None and self.is_penalised(*self._arguments(subject, settings))

    def object_table(self, subject: object, settings: Settings | None) -> Array:
        assert self.matcher
        return self.matcher.table(*self._arguments(subject, settings))

    def scores(self, evidence: Evidence, weights: Array, settings: Settings | None) -> Scores:
        given = evidence.measurements(self.name) if self.measure or not self.whole_set else evidence.shared
        with self._blamed(THE_SET):
            scores = self.reduce(given, weights, settings)
            if not (evidence.table.failed and self._may_gain_from_stand_ins):
                return scores
            of_sent_cases = self.reduce(given, weights * evidence.is_sent, settings)
            return no_better_than(scores, of_sent_cases, self.higher_is_better)

    @property
    def _may_gain_from_stand_ins(self) -> bool:
        """A user's function of the whole set does not know of failed cases, and one may cancel a bias."""
        return self.is_users and isinstance(self.reduce, Pooled | OfWholeSet)

    def _arguments(self, subject: object, settings: Settings | None) -> tuple[object, ...]:
        return (subject, settings) if self.settings else (subject,)

    @contextmanager
    def _blamed(self, case: str) -> Iterator[None]:
        what = f"the metric {self.name} of {self.plugin}"
        passing = (UnusableValueError, GroundTruthError)
        try:
            with blame_plugin(case, what, passing) if self.plugin else nullcontext():
                yield
        except UnusableValueError as error:
            if not self.plugin:
                raise UndefinedScoreError(f"{self.key} could not be computed, so nothing was scored.") from None
            fault, value = error.args
            raise PluginError(Finding(case, f"{what} {fault}", f"got {value!r:.100}")) from None


def _bound(value: float | None) -> float | None:
    """As details.json can hold it. An infinite bound is none."""
    if value is None or math.isinf(value):
        return None
    if math.isnan(value):
        raise ValueError("best and worst cannot be NaN")
    return float(value)


def _look_up(found_in: str, name: str, plugin: str) -> Metric:
    found = pkgutil.resolve_name(found_in)
    record: Metric = found if isinstance(found, Metric) else next(m for m in found.metrics if m.name == name)
    return replace(record, found_in=found_in, plugin=plugin)


def metric(
    kind: str,
    *,
    key: str,
    higher_is_better: bool,
    name: str | None = None,
    reduce: Callable[[list[Any]], float] | None = None,
    **facts: Any,
) -> Callable[[Callable[..., object]], Metric]:
    """Makes a function a metric of that kind of task, named after it. `facts` are further fields of `Metric`.

    With `reduce`, the function returns a tuple for each case, and `reduce` makes the score from a list of those.
    """

    def record(function: Callable[..., object]) -> Metric:
        summary = " ".join((function.__doc__ or "").strip().split("\n\n")[0].split())
        return Metric(
            name=(name or function.__name__).lower(),
            key=key,
            higher_is_better=higher_is_better,
            kind=kind,
            measure=function,
            reduce=Pooled(reduce) if reduce else mean,
            **{"description": summary, **facts},
        )

    return record


PER_REGION = "per_region"
ByClass = Mapping[type[Settings], Settings]


@dataclass(frozen=True)
class Selection:
    """`metrics` has every metric in use. `part_metrics` names each part's, if not all parts use all."""

    metrics: tuple[Metric, ...]
    part_metrics: Mapping[str, Sequence[str]]
    settings: ByClass
    part_settings: Mapping[str, ByClass]

    def applies(self, metric: Metric, part: str) -> bool:
        return not self.part_metrics or metric.name in self.part_metrics[part]

    def metrics_of(self, part: str) -> list[Metric]:
        return [metric for metric in self.metrics if self.applies(metric, part)]

    def settings_of(self, metric: Metric, part: str) -> Settings | None:
        return self.part_settings.get(part, self.settings)[metric.settings] if metric.settings else None

    def keys(self, parts: Sequence[str]) -> list[Key]:
        of_parts = [
            metric.score_key.of_part(part) for metric in self.metrics for part in parts if self.applies(metric, part)
        ]
        return [*(metric.score_key for metric in self.metrics), *of_parts]

    def stored(self) -> Record:
        """The settings in force, as details.json has them."""
        by_part = {part: _flat(by_class) for part, by_class in self.part_settings.items()}
        if self.part_metrics:
            for part, settings in by_part.items():
                settings["metrics"] = list(self.part_metrics[part])
        return _flat(self.settings) | ({PER_REGION: by_part} if by_part else {})

    def changed(self) -> list[str]:
        paths = [path for settings in self.settings.values() for path in changed_paths(settings)]
        return [*paths, PER_REGION] if self.part_settings else paths


def _flat(by_class: ByClass) -> Record:
    return {name: value for settings in by_class.values() for name, value in settings.model_dump(mode="json").items()}
