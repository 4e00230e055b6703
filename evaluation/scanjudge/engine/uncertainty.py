"""How sure one entry's scores are: for its report, for `rank`, and for what metrics.json holds on request."""

from dataclasses import dataclass, field

import numpy as np

from scanjudge.core.types import Array, Record
from scanjudge.engine.resample import STORED_DRAWS, STORED_SEED, Resampled, Resampling
from scanjudge.engine.score import Scored
from scanjudge.results.entries import Entry, NotStoredError
from scanjudge.results.keys import FAILED, Key
from scanjudge.results.model import Group


@dataclass(frozen=True)
class Uncertainty:
    scored: Scored
    _resamplings: dict[int, Resampling] = field(default_factory=dict, init=False)

    def _resampling(self, resamples: int, group: Group | None) -> Resampling:
        result = self.scored.result
        if resamples not in self._resamplings:
            entry = Entry("this run", None, {result.id: result})
            self._resamplings[resamples] = Resampling([entry], result.id, [self.scored.reducer], resamples, STORED_SEED)
        return self._resamplings[resamples].of_group(group)

    def of(self, key: Key, group: Group | None = None) -> Resampled | None:
        """None if what it takes was not kept."""
        resamples = min(facts.resamples for facts in self.scored.result.facts_behind(key))
        try:
            return self._resampling(resamples, group).resample(key)
        except NotStoredError:
            return None

    def stored_draws(self) -> dict[str, Record]:
        """The resampling record that stands in for the code of plug-ins, if any has a score of the whole set."""
        result = self.scored.result
        keys = [key for key in result.keys if result.facts(key).needs_stored_draws]
        if not keys:
            return {}
        resamples = min(result.facts(key).resamples for key in keys)
        record: Record = {}
        for group in [None, *result.compared_groups]:
            record |= self._resampling(resamples, group).stored_draws(keys)
        return {STORED_DRAWS: record}

    def spread(self) -> dict[str, float]:
        """Each key's standard deviation: over the cases for a mean, and over resamples for a score of the whole set."""
        spread, by_case = {}, self._by_case()
        for key in self.scored.result.keys:
            if key in by_case:
                spread[key.name] = _standard_deviation(np.array(list(by_case[key].values())))
            elif key.metric != FAILED and (resampled := self.of(key)):
                values = resampled.by_case.values[0] if resampled.by_case else resampled.draws[:, 0]
                if not np.isnan(values).all():
                    spread[key.name] = _standard_deviation(values[~np.isnan(values)])
        return spread

    def per_case(self) -> dict[str, dict[str, float]]:
        """Case -> key -> value, for the keys that are means over cases."""
        per_case: dict[str, dict[str, float]] = {}
        for key, values in self._by_case().items():
            for case, value in values.items():
                per_case.setdefault(case, {})[key.name] = value
        return per_case

    def _by_case(self) -> dict[Key, dict[str, float]]:
        columns = self.scored.result.columns()
        return {
            key: {case: value for case, value in column.items() if value is not None} for key, column in columns.items()
        }


def _standard_deviation(values: Array) -> float:
    return float(np.std(values, ddof=1)) if len(values) > 1 else 0.0
