"""Task files: finding them, and the schema that all kinds share."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from scanjudge.errors import BadFileError, ChallengeError, some
from scanjudge.io.names import is_litter
from scanjudge.io.text import parse_yaml

TASK_FILE, SPEC_FILE, MANIFEST_FILE = "task.yaml", "eval_spec.yaml", "manifest_test.json"


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _decimal_point(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2},\d{3}", value):
        raise ValueError(f"{value} could mean a decimal or thousands; write it with a point or no mark")
    return value.replace(",", ".") if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


Lower = BeforeValidator(_lower)
OneOrMore = BeforeValidator(_listed)
Number = Annotated[float, BeforeValidator(_decimal_point)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Format = Annotated[int, Field(ge=1, le=1)]
Kind = Literal["segmentation", "ct_generation", "medmnist_c"]


class Settings(BaseModel):
    """Immutable, with unknown keys as errors. Letter case and hyphens in a key do not matter."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _plain_keys(cls, value: Any) -> Any:
        return plain_keys(value) if isinstance(value, dict) else value


def plain_keys(mapping: dict[Any, Any]) -> dict[str, Any]:
    plain = {re.sub(r"[\s-]+", "_", str(key).strip().lower()): value for key, value in mapping.items()}
    if len(plain) < len(mapping):
        raise ValueError("a key is given twice, in different spellings")
    return plain


class TaskInfo(Settings):
    id: Annotated[str, Field(pattern=r"^\w[\w .+-]*$")] | None = None
    kind: Annotated[Kind | None, Lower] = None
    modality: str | None = None
    anatomy: str | None = None
    mode: Annotated[str | None, Lower] = None
    required: bool = True
    description: str | None = None
    label_convention: str | None = None


class TaskFile(Settings):
    format: Format = 1
    task: TaskInfo = TaskInfo()


class CommonSpec(Settings):
    """The keys of eval_spec.yaml that every kind has."""

    format: Format = 1
    on_missing: Annotated[Literal["reject", "worst"], Lower] = "reject"
    hide_cases: bool | None = None
    output_socket: str | None = None

    def scoring(self) -> dict[str, Any]:
        """The settings that bear on the scores."""
        return self.model_dump(mode="json", exclude={"format", "hide_cases", "output_socket"})


Model = TypeVar("Model", bound=BaseModel)


def validated(model: type[Model], data: Any, where: str) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = [
            f"{'.'.join(map(str, e['loc'])) or 'the file'}: "
            + ("unknown key" if e["type"] == "extra_forbidden" else e["msg"].removeprefix("Value error, "))
            for e in error.errors()
        ]
        raise ChallengeError(f"{where} is invalid: {some(faults, 6)}.") from None


@contextmanager
def settings_file(name: str) -> Iterator[None]:
    """Turns a reader's complaint about one of the organiser's settings files into their error."""
    try:
        yield
    except BadFileError as error:
        raise ChallengeError(str(error.about(name))) from None


def children(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_litter(path.name))


def find_file(folder: Path, name: str) -> Path | None:
    """The file of that name in any letter case, also as `.yml` or with Notepad's `.txt` added."""
    spellings = {name, name.replace(".yaml", ".yml"), name + ".txt"}
    found = [path for path in children(folder) if path.name.lower() in spellings]
    if len(found) > 1:
        raise ChallengeError(f"{some(path.name for path in found)} are both present; keep one.")
    return found[0] if found else None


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
