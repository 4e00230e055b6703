"""The names in metrics.json, the metrics behind them, and how a challenge combines and ranks by them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field

from scanjudge.core.errors import ChallengeError
from scanjudge.core.schema import OneOrMore, Positive, Settings

# The `metric` of the keys that no metric computes.
FAILED, WEIGHTED, ACROSS, TIMED = "failed_cases", "weighted", "across groups", "run time"
Method = Literal[
    "aggregate-then-rank", "rank-then-aggregate", "test-then-rank", "pooled-ranks", "normalised-sum", "learn2reg"
]
METHODS = get_args(Method)


@dataclass(frozen=True)
class Key:
    """A name in metrics.json. `metric` and `part` (a region or dataset) say what it is made of."""

    name: str
    higher_is_better: bool
    metric: str
    part: str | None = None

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1

    def of_part(self, part: str) -> Self:
        # Leaderboards read a dot in a key as a step into a nested object.
        return replace(self, name=f"{self.name}_{part.replace('.', '_')}", part=part)

    def prefixed(self, prefix: str) -> Self:
        return replace(self, name=prefix + self.name)


FAILED_CASES = Key("FailedCases", False, FAILED)
RUN_TIME = Key("RunTime", False, TIMED)


@dataclass(frozen=True)
class MetricFacts:
    """Enough of a metric's record to report and rank it without its code."""

    key: str
    unit: str = ""
    best: float | None = None
    worst: float | None = None
    whole_set: bool = False
    resamples: int = 1000
    caveat: str = ""
    plugin: str = ""

    @property
    def needs_stored_draws(self) -> bool:
        """A plug-in's `reduce` is not at hand in `rank`, so it is resampled when the entry is scored."""
        return self.whole_set and bool(self.plugin)

    def bounds(self, key: Key) -> tuple[float, float]:
        """The lowest and the highest value that the key can have."""
        low, high = (self.worst, self.best) if key.higher_is_better else (self.best, self.worst)
        return -math.inf if low is None else low, math.inf if high is None else high


def matching(pattern: str, keys: Iterable[Key]) -> list[Key]:
    """The key of that name, in any letter case if none has it exactly, or those that fit a pattern with `*` or `?`."""
    keys = list(keys)
    if exact := [key for key in keys if key.name == pattern]:
        return exact
    if set(pattern) & set("*?"):
        return [key for key in keys if fnmatchcase(key.name.casefold(), pattern.casefold())]
    alike = [key for key in keys if key.name.casefold() == pattern.casefold()]
    return alike if len(alike) == 1 else []


def key_prefixes(kinds: Mapping[str, str], keys: Mapping[str, Sequence[Key]]) -> dict[str, str]:
    """Task id -> prefix of its keys: nothing, unless another task has the same kind or one of its keys."""
    tasks_of_kind = Counter(kinds.values())
    tasks_with_key = Counter(name for of_task in keys.values() for name in {key.name for key in of_task})
    prefixes = {}
    for task, kind in kinds.items():
        collides = tasks_of_kind[kind] > 1 or any(tasks_with_key[key.name] > 1 for key in keys[task])
        prefixes[task] = f"{task.replace('.', '_')}_" if collides else ""
    return prefixes


def require_distinct(keys: Iterable[Key]) -> None:
    if repeated := [name for name, times in Counter(key.name for key in keys).items() if times > 1]:
        raise ChallengeError(f"Two scores would share the key {repeated[0]}; rename a task, a region or a key.")


def method_name(text: Any) -> Any:
    return text.strip().lower().replace("_", "-") if isinstance(text, str) else text


def _equal_weights(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    return dict.fromkeys(map(str, names), 1.0) if isinstance(names, list) else value


class RankingRule(Settings):
    """`metrics` maps keys, or patterns such as `Dice_*`, to the weight of each one's rank.

    `within` names a column of groups.csv: each metric is then ranked in each group, and those ranks are averaged.
    """

    metrics: Annotated[dict[str, Positive], BeforeValidator(_equal_weights), Field(min_length=1)]
    method: Annotated[Method, BeforeValidator(method_name)] = "aggregate-then-rank"
    tie_break: Annotated[list[str], OneOrMore] = []
    within: str | None = None
