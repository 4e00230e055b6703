"""The cases and columns that a classification task expects, and the files that may hold them."""

from __future__ import annotations

from functools import cached_property
from pathlib import PurePosixPath

from scanjudge.io.ids import Ids
from scanjudge.tasks.classification.labels import Scheme
from scanjudge.tasks.rules import Claim, Rules

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_TABLE_NAMES = ("predictions", "prediction", "submission", "results")


class ExpectedTable(Rules):
    scheme: Scheme
    cases: list[str]
    needs_probabilities: bool = False

    @cached_property
    def ids(self) -> Ids:
        return Ids(self.cases)

    def is_case_value(self, name: str) -> bool:
        path = PurePosixPath(name)
        is_table = path.stem.casefold() in (*_TABLE_NAMES, self.id.casefold())
        return path.suffix.lower() == ".json" and not is_table and self.ids.find(name[: -len(".json")]) is not None

    def claims(self, name: str) -> Claim:
        path = PurePosixPath(name.casefold())
        if path.suffix not in (*TABLE_SUFFIXES, ".json"):
            return Claim.NONE
        if path.stem == self.id.casefold() or self.is_case_value(name):
            return Claim.EXACT
        if path.stem in _TABLE_NAMES:
            return Claim.IGNORING_CASE
        return Claim.NONE if path.suffix == ".json" else Claim.LOOSE
