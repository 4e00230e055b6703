"""Keys that are made of other keys: weighted sums, and summaries of one key across the groups of groups.csv."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from scanjudge.core.schema import Lower, Number, OneOrMore, Settings
from scanjudge.core.types import Array


class WeightedKey(Settings):
    """A key that is `offset` plus the weighted sum of other keys, cut to `limits` if there are any."""

    weights: Annotated[dict[str, Number], Field(min_length=1)]
    offset: Number = 0.0
    limits: tuple[Number, Number] | None = None

    @model_validator(mode="after")
    def _has_ascending_limits(self) -> Self:
        if self.limits and self.limits[0] >= self.limits[1]:
            raise ValueError("limits should give the lowest value, then the highest")
        return self

    @model_serializer(mode="wrap")
    def _without_absent_limits(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """`rank` compares stored settings, and a plain sum is the same in every version."""
        return {name: value for name, value in dump(self).items() if value is not None}

    @property
    def terms(self) -> list[str]:
        return list(self.weights)

    def limited(self, values: Any) -> Any:
        return np.clip(values, *self.limits) if self.limits else values

    def renamed(self, names: Sequence[str]) -> Self:
        """With these names for its `terms`."""
        return self.model_copy(update={"weights": dict(zip(names, self.weights.values(), strict=True))})


class GroupKey(Settings):
    """A summary of `key` across the groups of the column `over`, or across those of them that `groups` lists.

    A group without that score is left out, or else takes the value `if_undefined`.
    """

    key: str
    over: str
    take: Annotated[Literal["mean", "worst", "best", "range", "sd", "each"], Lower]
    groups: Annotated[list[str], Field(min_length=1), OneOrMore] | None = None
    if_undefined: Number | None = None

    @property
    def terms(self) -> list[str]:
        return [self.key]

    @property
    def is_spread(self) -> bool:
        """Whether it tells how much the groups differ, so that lower is better, whatever the key."""
        return self.take in ("range", "sd")

    def renamed(self, names: Sequence[str]) -> Self:
        return self.model_copy(update={"key": names[0]})

    def includes(self, column: str, group: str) -> bool:
        is_listed = self.groups is None or group.casefold() in (name.casefold() for name in self.groups)
        return column == self.over and is_listed

    def summary(self, values: Array, higher_is_better: bool) -> Array:
        """Of `values[group, ...]`, which are NaN where a group has no score. The direction is that of `key`."""
        known = np.ma.masked_invalid(values)
        if self.take == "range":
            summary = known.max(axis=0) - known.min(axis=0)
        elif self.take == "sd":
            summary = known.std(axis=0)
        elif self.take in ("worst", "best"):
            summary = known.max(axis=0) if (self.take == "best") == higher_is_better else known.min(axis=0)
        else:
            summary = known.mean(axis=0)
        return np.asarray(np.ma.filled(summary, math.nan), float)


Rule = WeightedKey | GroupKey
