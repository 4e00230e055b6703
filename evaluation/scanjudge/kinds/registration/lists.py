"""The lists of a task's pairs: pairs.csv, or Learn2Reg's JSON, which also gives some settings."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import AliasChoices, BaseModel, Field

from scanjudge.core.errors import BadFileError, ChallengeError, MissingDataError, excerpt
from scanjudge.core.schema import settings_file, validated
from scanjudge.io.folders import children
from scanjudge.io.ids import tidy
from scanjudge.io.tables import plain, read_table
from scanjudge.io.text import parse_json

PAIRS_FILE = "pairs.csv"
SIDES = ("fixed", "moving")
_FILE_COLUMNS = ("fixed_labels", "moving_labels", "fixed_landmarks", "moving_landmarks", "fixed_mask")
_USUAL_NAMES = ("pairs.csv", "pairs.tsv", "pairs.xlsx", "*evaluation_config*.json")
_DATASET_NAMES = ("*_dataset.json",)  # it describes the whole data set, so it yields to a list made for scoring
_FORM = "Give it the columns `fixed` and `moving`, and a row for each pair."


@dataclass(frozen=True)
class Listed:
    """`cells` has the sides, and whichever other columns the list has. `metrics` are those that its list asks for."""

    cells: Mapping[str, str]
    metrics: frozenset[str] = frozenset()


@dataclass(frozen=True)
class PairList:
    """`settings` has, for each setting that the list implies, all the values that it gives."""

    pairs: Sequence[Listed]
    settings: Mapping[str, Sequence[object]] = field(default_factory=dict)


class _Method(BaseModel):
    metric: str
    labels: list[int] | None = None
    dest: str | None = None


class _Pair(BaseModel):
    fixed: str
    moving: str


class _Config(BaseModel):
    eval_pairs: list[_Pair] = Field(min_length=1, validation_alias=AliasChoices("eval_pairs", "registration_val"))
    evaluation_methods: list[_Method] = []
    masked_evaluation: bool = False


def _from_json(path: Path) -> PairList:
    config = validated(_Config, parse_json(path.read_bytes()), path.name)
    methods = config.evaluation_methods
    metrics = frozenset(method.metric.lower() for method in methods)
    destinations = {method.dest for method in methods if method.dest}
    settings: dict[str, Sequence[object]] = {
        "field_units": ["voxels"],
        "landmark_units": ["voxels"],
        "labels": [sorted(set(method.labels) - {0}) for method in methods if method.labels],
        "landmarks": ["landmarks"] if "landmarks" in destinations else sorted(destinations),
        "jacobian_region": ["fixed_mask"] if config.masked_evaluation else [],
    }
    return PairList([Listed(pair.model_dump(), metrics) for pair in config.eval_pairs], settings)


def _column(name: str) -> str:
    """`Fixed image` is `fixed`, and `fixed label` is `fixed_labels`."""
    name = re.sub(r"[ -](image|id)$", "", plain(name)).replace(" ", "_").replace("-", "_")
    return {"pair": "case", "id": "case"}.get(name, name + "s" if name + "s" in _FILE_COLUMNS else name)


def _names_sides(cells: Sequence[str]) -> bool:
    return set(SIDES) <= set(map(_column, cells))


def _from_table(path: Path) -> PairList:
    table = read_table(path.read_bytes()).under(_names_sides)
    if table is None or not table.row_numbers:
        raise BadFileError("table lists no pairs", fix=_FORM)
    columns: dict[str, list[str]] = {}
    for name, cells in zip(map(_column, table.names), table.cells, strict=True):
        if name in columns:
            raise BadFileError("table has two columns of one name", name, "Keep one.")
        if name in ("case", *SIDES, *_FILE_COLUMNS):
            columns[name] = [tidy(cell) for cell in cells]
        elif name.startswith(SIDES):
            raise BadFileError("table has an unknown column", name, f"There are {excerpt(_FILE_COLUMNS)}.")
    pairs = [Listed(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]
    for number, pair in zip(table.row_numbers, pairs, strict=True):
        if not all(pair.cells.get(name) != "" for name in ("case", *SIDES)):
            raise BadFileError("a pair lacks its case or one of its images", f"row {number}", "Fill in the row.")
    return PairList(pairs)


def _read(path: Path) -> PairList:
    return _from_json(path) if path.suffix.lower() == ".json" else _from_table(path)


def _named(folder: Path, patterns: Sequence[str]) -> list[Path]:
    files = [path for path in children(folder) if path.is_file()]
    return [path for path in files if any(fnmatchcase(path.name.lower(), pattern.lower()) for pattern in patterns)]


def _lists_pairs(path: Path) -> bool:
    """A table's header is enough, so that a fault below it is named, and the folder not taken for another kind's."""
    with suppress(BadFileError, ChallengeError):
        if path.suffix.lower() == ".json":
            return bool(_from_json(path))
        return any(_names_sides(row.cells) for row in read_table(path.read_bytes()).rows())
    return False


def has_list(folder: Path) -> bool:
    return any(map(_lists_pairs, _named(folder, _USUAL_NAMES + _DATASET_NAMES)))


def read_lists(folder: Path, patterns: Sequence[str] | None, may_be_absent: bool) -> list[PairList]:
    """Those whose names fit `patterns`, or else the folder's one list."""
    paths = _named(folder, patterns) if patterns else _named(folder, _USUAL_NAMES) or _named(folder, _DATASET_NAMES)
    if len(paths) > 1 and not patterns:
        names = excerpt(path.name for path in paths)
        raise ChallengeError(f"Several files list pairs: {names}. Keep one, or name it as `pairs` in eval_spec.yaml.")
    if not paths and not may_be_absent:
        wanted = excerpt(patterns) if patterns else f"{PAIRS_FILE} or Learn2Reg's evaluation_config.json"
        raise MissingDataError(f"The ground truth has no list of pairs, {wanted}. {'' if patterns else _FORM}".strip())
    lists = []
    for path in paths:
        with settings_file(path.name):
            lists.append(_read(path))
    return lists
