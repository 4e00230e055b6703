"""The kind's metrics, and the numbers that they share. A group or a resample is the whole set under other weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from scanjudge.contract.evidence import Evidence, Score, Scores, with_overall
from scanjudge.contract.metric import Metric
from scanjudge.core.types import Array, Record
from scanjudge.kinds.regression.spec import Direction, TieSettings
from scanjudge.metrics.regression import mean_absolute_error, r_squared, root_mean_square_error
from scanjudge.results.cases import WHOLE
from scanjudge.results.entries import Entry

_STORED = "numbers"
_Index = Callable[[Array], Array]  # from weights


@dataclass(frozen=True)
class Numbers:
    """What a metric is given. `reference` and `prediction` are (case, target), and `event` and `failed` (case,).

    In a survival task the reference is the time of follow-up. Otherwise every case counts as an event, and a larger
    number as a later one. A failed case's prediction is the farther end of `value_range`, or NaN without one.
    """

    targets: Sequence[str]
    reference: Array
    prediction: Array
    event: Array
    failed: Array
    larger_means: Direction
    is_constant: Array  # for each target: whether all the task's cases have one reference
    _indices: dict[tuple[int, float], _Index] = field(default_factory=dict, init=False)

    def among(self, picks: Array) -> Self:
        arrays = {name: getattr(self, name)[picks] for name in ("reference", "prediction", "event", "failed")}
        return replace(self, is_constant=self.is_constant.copy(), **arrays)

    def subjects(self) -> list[tuple[str, Self]]:
        """A private copy, so that a plug-in can change nothing that others see."""
        return [(WHOLE, replace(self.among(np.arange(len(self.reference))), targets=tuple(self.targets)))]

    def risk(self, target: int) -> Array:
        """The prediction, turned so that a larger number means an earlier event. NaN for a failed case."""
        sign = 1 if self.larger_means == "higher_risk" else -1
        return np.where(self.failed, np.nan, sign * self.prediction[:, target])

    def c_index(self, target: int, tied_within: float, weights: Array) -> Array:
        from scanjudge.metrics.concordance import Concordance  # late, as it loads machine code

        if (target, tied_within) not in self._indices:
            concordance = Concordance(self.reference[:, target], self.event, self.risk(target), tied_within)
            self._indices[target, tied_within] = concordance.index
        return self._indices[target, tied_within](weights)


def stored(numbers: Numbers, cases: Sequence[str]) -> dict[str, Record]:
    fields = {name: value for name, value in vars(numbers).items() if not name.startswith("_")}
    return {_STORED: {"cases": cases, **fields}}


def restore(entry: Entry, task: str) -> Evidence:
    """The cases are sorted by id, as the references are, so all entries share their resamples."""
    record = entry.resampling(task, _STORED, " with --details")
    cases = record.pop("cases")
    return Evidence(cases, entry.tasks[task].cases, Numbers(**record))


def _by_target(numbers: Numbers, score_of: Callable[[int], Array]) -> Scores:
    """With several targets, each has a key, and the overall one is their mean."""
    names = numbers.targets if numbers.targets[1:] else [WHOLE]
    scores = with_overall({name: Score(score_of(target)) for target, name in enumerate(names)})
    return {part: Score(score.draws, [numbers.event]) for part, score in scores.items()}


def _error(function: Callable[[Array, Array, Array], Array], numbers: Numbers, weights: Array, _: None) -> Scores:
    return _by_target(numbers, lambda n: function(numbers.reference[:, n], numbers.prediction[:, n], weights))


def _r2(numbers: Numbers, weights: Array, _: None) -> Scores:
    def of_target(target: int) -> Array:
        pair = numbers.reference[:, target], numbers.prediction[:, target]
        if numbers.is_constant[target]:  # as scikit-learn has it
            return np.asarray(mean_absolute_error(*pair, weights) == 0, float)
        return r_squared(*pair, weights)

    return _by_target(numbers, of_target)


def _c_index(numbers: Numbers, weights: Array, settings: TieSettings) -> Scores:
    return _by_target(numbers, lambda target: numbers.c_index(target, settings.tied_within, weights))


_of_errors = partial(Metric, higher_is_better=False, best=0.0)
MAE = _of_errors(name="mae", key="MAE", description="Mean absolute error", reduce=partial(_error, mean_absolute_error))
RMSE = _of_errors(
    name="rmse", key="RMSE", description="Root mean square error", reduce=partial(_error, root_mean_square_error)
)
R2 = Metric(
    name="r2", key="R2", description="Coefficient of determination", reduce=_r2, higher_is_better=True, best=1.0
)
C_INDEX = Metric(
    name="c_index",
    key="CIndex",
    description="Harrell's C: the share of comparable pairs that are in the right order",
    reduce=_c_index,
    settings=TieSettings,
    higher_is_better=True,
    best=1.0,
    worst=0.0,
)
OF_ERRORS = (MAE, RMSE, R2)
METRICS = (*OF_ERRORS, C_INDEX)
