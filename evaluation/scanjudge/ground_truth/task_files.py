"""Task files: finding them, and the schema that all kinds share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from scanjudge.core.errors import BadFileError
from scanjudge.core.schema import Format, Lower, OneOrMore, Settings, plain_keys, settings_file
from scanjudge.io.folders import find_file
from scanjudge.io.text import parse_yaml
from scanjudge.results.keys import RankingRule, WeightedKey

TASK_FILE, SPEC_FILE, MANIFEST_FILE = "task.yaml", "eval_spec.yaml", "manifest_test.json"
NOT_SCORING = {"format", "extends", "hide_cases", "output_socket", "spread", "per_case", "ranking", "patient_column"}
Names = Annotated[list[str], OneOrMore]
MetricNames = Annotated[list[Annotated[str, Lower]], Field(min_length=1), OneOrMore]


class TaskInfo(Settings):
    id: Annotated[str, Field(pattern=r"^\w[\w .+-]*$")] | None = None
    kind: Annotated[str | None, Lower] = None
    modality: str | None = None
    anatomy: str | None = None
    mode: Annotated[str | None, Lower] = None
    layout: str | None = None  # as `--layout` takes it
    required: bool = True
    description: str | None = None
    label_convention: str | None = None


class BundleInfo(Settings):
    """`departures` lists where the bundle's scores differ from the official code's."""

    version: Annotated[int, Field(ge=1)] = 1
    sources: Names = []
    departures: Names = []


class TaskFile(Settings):
    """`plugins` are Python files beside this one. `packages` are what the image must install, as pip names them."""

    format: Format = 1
    task: TaskInfo = TaskInfo()
    plugins: Names = []
    packages: Names = []
    bundle: BundleInfo | None = None


class CommonSpec(Settings):
    """The keys of eval_spec.yaml that every kind has."""

    format: Format = 1
    extends: str | None = None
    metrics: MetricNames | None = None  # by default all of the kind's
    on_missing: Annotated[Literal["reject", "worst"], Lower] = "reject"
    hide_cases: bool | None = None
    output_socket: str | None = None
    spread: bool = False
    per_case: bool = False
    weighted_keys: dict[str, WeightedKey] = {}
    ranking: RankingRule | None = None
    patient_column: str | None = None  # of groups.csv; by default one that is called patient or subject

    def scoring(self) -> dict[str, Any]:
        """The settings that bear on the scores."""
        return self.model_dump(mode="json", exclude=NOT_SCORING)


def read_settings(folder: Path, name: str) -> dict[str, Any] | None:
    path = find_file(folder, name)
    if path is None:
        return None
    with settings_file(path.name):
        data = parse_yaml(path.read_bytes())
        if data is not None and not isinstance(data, dict):
            raise BadFileError("file should hold `key: value` lines")
        try:
            return plain_keys(data or {})
        except ValueError as error:
            raise BadFileError(str(error)) from None


def has_task_files(folder: Path) -> bool:
    return any(find_file(folder, name) for name in (TASK_FILE, SPEC_FILE))
