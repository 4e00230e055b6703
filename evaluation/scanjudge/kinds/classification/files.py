"""The files that may hold a classification's predictions: one table, or one JSON value for each case."""

from __future__ import annotations

from pathlib import PurePosixPath

from scanjudge.contract.places.one_file import OneFile
from scanjudge.contract.rules import Claim, Rules
from scanjudge.core.errors import count
from scanjudge.io.ids import Ids
from scanjudge.kinds.classification.references import TABLE_SUFFIXES

_TABLE_NAMES = ("predictions", "prediction", "submission", "results")
_ALSO_OF_NOTES = (".json", ".txt")


def is_named_table(name: str, task: str) -> bool:
    return PurePosixPath(name.casefold()).stem in (*_TABLE_NAMES, task.casefold())


def case_of_value(name: str, task: str, ids: Ids) -> str | None:
    """The case whose value a file of this name holds."""
    if not name.lower().endswith(".json") or is_named_table(name, task):
        return None
    return ids.find(name[: -len(".json")])


class PredictionFiles(OneFile):
    names: tuple[str, ...] = _TABLE_NAMES
    suffixes: tuple[str, ...] = (*TABLE_SUFFIXES, *_ALSO_OF_NOTES)

    def claims(self, name: str, rules: Rules) -> Claim:
        claim = super().claims(name, rules)
        if claim == Claim.LOOSE and name.lower().endswith(_ALSO_OF_NOTES):
            return Claim.EXACT if case_of_value(name, rules.id, rules.ids) else Claim.NONE
        return claim

    def could_take(self, name: str, rules: Rules) -> bool:
        """A note must not enter a task that may be left out."""
        return rules.required and name.lower().endswith(_ALSO_OF_NOTES)

    def instruction(self, rules: Rules) -> str:
        return f"One table of all {count(len(rules.cases), 'case')}, named `predictions.csv` or `predictions.json`."
