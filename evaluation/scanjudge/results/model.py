"""What an evaluation produces, and its form in details.json."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, get_type_hints

from scanjudge.core.errors import UsageError, count
from scanjudge.core.types import Record
from scanjudge.core.version import __version__
from scanjudge.results.cases import CaseTable
from scanjudge.results.derived import GroupKey, WeightedKey
from scanjudge.results.keys import ACROSS, TIMED, WEIGHTED, Key, MetricFacts, RankingRule
from scanjudge.results.lesions import Lesion, MatchedRegion

if TYPE_CHECKING:
    import pandas

DETAILS_FORMAT = 2
SPREAD_ENDING = "_std"
SEED_SD_ENDING = "_seed_sd"
OVER_SEEDS = "over_seeds"  # among the extras of a task whose scores are means over several training seeds
SUBSET = "subset"  # among the extras of a task that was scored on chosen cases only
_NULLABLE: dict[object, Any] = {int | None: "Int64", float | None: float}  # as pandas holds them


class CaseRow(NamedTuple):
    task: str
    case: str
    region: str
    metric: str
    value: float


@dataclass(frozen=True)
class Provenance:
    """`changed` has the dotted paths of the settings that are not at their defaults.

    `references` has a digest for each case. One that says less about a reference is the start of one that says more.
    """

    version: str = __version__
    settings: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, str] = field(default_factory=dict)
    references: dict[str, str] = field(default_factory=dict)
    plugins: dict[str, str] = field(default_factory=dict)
    kind_from_plugin: bool = False
    bundles: dict[str, int] = field(default_factory=dict)
    changed: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Group:
    """The cases that have one `name` in one `column` of groups.csv."""

    column: str
    name: str
    cases: list[str]
    scores: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class ScoredTask:
    """One task of a result. Keys have their prefix here, also in `weighted`, `across` and `ranking`."""

    id: str
    kind: str
    entered: bool = True
    keys: list[Key] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)
    metrics: dict[str, MetricFacts] = field(default_factory=dict)
    cases: CaseTable = field(default_factory=CaseTable)
    groups: list[Group] = field(default_factory=list)
    patient_column: str | None = None  # the column whose groups are patients
    weighted: dict[str, WeightedKey] = field(default_factory=dict)
    across: dict[str, GroupKey] = field(default_factory=dict)
    ranking: RankingRule | None = None
    published: dict[str, Any] = field(default_factory=dict)  # what metrics.json holds on request
    provenance: Provenance = field(default_factory=Provenance)
    notices: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # what a ranking must say of this result; not stored
    extras: dict[str, Any] = field(default_factory=dict)
    penalised: dict[str, list[str]] = field(default_factory=dict)  # key -> the cases whose distance holds a penalty
    # These two lie beside details.json: in resampling/ and, where a metric matches objects, in lesions.csv.
    records: Mapping[str, Record] = field(default_factory=dict, compare=False, repr=False)
    matched: Sequence[MatchedRegion] | None = field(default=None, compare=False, repr=False)

    def key(self, name: str) -> Key:
        return next(key for key in self.keys if key.name == name)

    def facts(self, key: Key) -> MetricFacts:
        if key.metric == ACROSS:
            return MetricFacts(key.name, self.facts(self.key(self.across[key.name].key)).unit, whole_set=True)
        if key.metric == TIMED:
            return MetricFacts(key.name, "s", best=0.0)
        return self.metrics.get(key.metric) or MetricFacts(key.name)

    def facts_behind(self, key: Key) -> list[MetricFacts]:
        """Of the key's metric, or of each one behind a key that is made of others."""
        if key.metric not in (WEIGHTED, ACROSS):
            return [self.facts(key)]
        rule = self.weighted.get(key.name) or self.across[key.name]
        return [facts for name in rule.terms for facts in self.facts_behind(self.key(name))]

    def columns(self) -> dict[Key, dict[str, float | None]]:
        """Each case's value, for the keys that are means over cases."""
        cases = list(self.cases.values)
        keys = [key for key in self.keys if key.metric in self.metrics and not self.facts(key).whole_set]
        return {key: dict(zip(cases, self.cases.column(key, cases), strict=True)) for key in keys}

    @property
    def compared_groups(self) -> list[Group]:
        """Without the patients, which are what is drawn and too many to show."""
        return [group for group in self.groups if group.column != self.patient_column]

    @cached_property
    def _group_scores(self) -> dict[tuple[str, str], dict[str, float]]:
        return {(group.column, group.name): group.scores for group in self.groups}

    def scores_in(self, group: Group | None) -> dict[str, float] | None:
        """Those of all cases, or of a group if it is one of this task's."""
        return self.scores if group is None else self._group_scores.get((group.column, group.name))

    @cached_property
    def patients(self) -> dict[str, str]:
        """Case -> its patient."""
        groups = [group for group in self.groups if group.column == self.patient_column]
        return {case: group.name for group in groups for case in group.cases}

    @property
    def whole_set_keys(self) -> list[str]:
        return [key.name for key in self.keys if key.metric in self.metrics and self.metrics[key.metric].whole_set]

    @property
    def seed_sd(self) -> dict[str, float]:
        """Key -> its sample standard deviation over the training seeds, if there are several."""
        rows = self.extras.get(OVER_SEEDS, {}).get("scores", ())
        known = {(row["metric"], row["part"]): row["sd"] for row in rows}
        return {key.name: known[key.metric, key.part] for key in self.keys if (key.metric, key.part) in known}

    def penalty_note(self, key: Key) -> str:
        """In how many of the cases that count for the key its value holds a penalty; empty if in none."""
        if key.name not in self.penalised:
            return ""
        counted = sum(value is not None for value in self.cases.column(key, list(self.cases.values)))
        return f"penalty in {len(self.penalised[key.name])} of {count(counted, 'case')}"

    def details(self) -> dict[str, Any]:
        optional = {
            "terms": self.cases.terms,
            "groups": [vars(group) for group in self.groups],
            "patient_column": self.patient_column,
            "weighted_keys": {name: key.model_dump() for name, key in self.weighted.items()},
            "group_keys": {name: key.model_dump() for name, key in self.across.items()},
            "run_time_s": self.cases.seconds,
            "ranking": self.ranking and self.ranking.model_dump(),
            "published": self.published,
            "penalised": self.penalised,
        }
        return {
            "kind": self.kind,
            "entered": self.entered,
            "scores": self.scores,
            "keys": [dict(vars(key)) for key in self.keys],
            "metrics": {name: dict(vars(facts)) for name, facts in self.metrics.items()},
            "per_case": self.cases.view(),
            "failed_cases": list(self.cases.failed),
            **{name: value for name, value in optional.items() if value},
            **self.extras,
            "provenance": dict(vars(self.provenance)),
            "notices": self.notices,
        }

    @classmethod
    def from_details(cls, task_id: str, details: Mapping[str, Any]) -> Self:
        rest = dict(details)
        ranking = rest.pop("ranking", None)
        cases = CaseTable.from_view(rest.pop("per_case"), rest.pop("terms", {}), rest.pop("failed_cases", ()))
        return cls(
            id=task_id,
            kind=rest.pop("kind"),
            entered=rest.pop("entered", True),
            keys=[Key(**key) for key in rest.pop("keys")],
            scores=rest.pop("scores"),
            metrics={name: MetricFacts(**facts) for name, facts in rest.pop("metrics", {}).items()},
            cases=replace(cases, seconds=rest.pop("run_time_s", {})),
            groups=[Group(**group) for group in rest.pop("groups", [])],
            patient_column=rest.pop("patient_column", None),
            weighted={name: WeightedKey(**key) for name, key in rest.pop("weighted_keys", {}).items()},
            across={name: GroupKey(**key) for name, key in rest.pop("group_keys", {}).items()},
            ranking=RankingRule(**ranking) if ranking else None,
            published=rest.pop("published", {}),
            provenance=Provenance(**rest.pop("provenance")),
            notices=rest.pop("notices", []),
            penalised=rest.pop("penalised", {}),
            extras=rest,
        )


def rounded(value: float) -> float:
    return round(value, 4) + 0.0  # adding 0.0 turns -0.0 into 0.0


@dataclass(frozen=True)
class Result:
    """`tasks` is the typed result. `details` is what details.json holds, and `metrics` what metrics.json holds."""

    details: dict[str, Any]
    nested: bool = False
    folder: Path | None = field(default=None, compare=False)  # where it was written; its features stay there
    hides_cases: bool = field(default=False, compare=False)  # participants may read what is printed of it
    _beside_details: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, tasks: Sequence[ScoredTask], notices: Sequence[str], nested: bool = False) -> Self:
        by_id = {task.id: task.details() for task in tasks}
        details = {"format": DETAILS_FORMAT, "tasks": by_id, "notices": list(notices)}
        beside = {task.id: {"records": task.records, "matched": task.matched} for task in tasks}
        return cls(details, nested, _beside_details=beside)

    @cached_property
    def tasks(self) -> dict[str, ScoredTask]:
        return {
            name: replace(ScoredTask.from_details(name, task), **self._beside_details.get(name, {}))
            for name, task in self.details["tasks"].items()
        }

    def case_rows(self) -> Iterator[CaseRow]:
        """Those of cases.csv."""
        return (CaseRow(task.id, *row) for task in self.tasks.values() for row in task.cases.rows())

    @property
    def has_lesions(self) -> bool:
        return any(task.matched is not None for task in self.tasks.values())

    def lesion_rows(self) -> Iterator[Lesion]:
        """Those of lesions.csv."""
        if not self.has_lesions:
            raise UsageError(
                "This result lists no lesions. That takes details, and a metric that matches objects, such as "
                "lesion_f1, lesion_dice or pq."
            )
        return (row for task in self.tasks.values() for region in task.matched or () for row in region.rows(task.id))

    def to_pandas(self, table: Literal["cases", "lesions"] = "cases") -> "pandas.DataFrame":
        """cases.csv or lesions.csv as a DataFrame. Names stay text, also where they look like numbers."""
        if table not in ("cases", "lesions"):
            raise UsageError(f"The tables are cases and lesions, got {table!r}.")
        try:
            import pandas
        except ModuleNotFoundError:
            raise UsageError("to_pandas needs pandas: pip install pandas") from None
        row_type, rows = (CaseRow, self.case_rows()) if table == "cases" else (Lesion, self.lesion_rows())
        types = {name: _NULLABLE.get(hint, hint) for name, hint in get_type_hints(row_type).items()}
        return pandas.DataFrame(list(rows), columns=list(types)).astype(types)

    @property
    def scores(self) -> dict[str, float]:
        """Every key, unrounded."""
        return {name: value for task in self.details["tasks"].values() for name, value in task["scores"].items()}

    @property
    def metrics(self) -> dict[str, Any]:
        flat: dict[str, Any] = {name: rounded(value) for name, value in self.scores.items()}
        for task_id, task in self.details["tasks"].items():
            published = task.get("published", {})
            flat |= {name + SPREAD_ENDING: rounded(value) for name, value in published.get("spread", {}).items()}
            if "spread" in published:
                flat |= {name + SEED_SD_ENDING: rounded(value) for name, value in self.tasks[task_id].seed_sd.items()}
            for case, values in published.get("per_case", {}).items():
                of_case = flat.setdefault("per_case", {}).setdefault(case, {})
                of_case |= {name: rounded(value) for name, value in values.items()}
        return {"metrics": flat} if self.nested else flat

    @property
    def notices(self) -> list[str]:
        tasks = self.details["tasks"].values()
        return [*self.details["notices"], *(notice for task in tasks for notice in task["notices"])]

    def __repr__(self) -> str:
        return f"Result({self.metrics})"
