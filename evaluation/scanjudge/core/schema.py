"""What every settings file shares: forgiving value types, unknown keys as errors, and errors that name the file."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from scanjudge.core.errors import BadFileError, ChallengeError, excerpt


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
        raise ChallengeError(f"{where} is invalid: {excerpt(faults, 6)}.") from None


@contextmanager
def settings_file(name: str) -> Iterator[None]:
    """Turns a reader's complaint about one of the organiser's settings files into their error."""
    try:
        yield
    except BadFileError as error:
        raise ChallengeError(str(error.about(name))) from None
