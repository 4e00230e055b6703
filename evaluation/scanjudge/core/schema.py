"""What every settings file shares: forgiving value types, unknown keys as errors, and errors that name the file."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import UnionType
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from scanjudge.core.errors import BadFileError, ChallengeError, excerpt, printable


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _decimal_point(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2},\d{3}", value):
        raise ValueError(f"{value} could mean a decimal or thousands; write it with a point or no mark")
    return value.replace(",", ".") if isinstance(value, str) else value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


Lower = BeforeValidator(_lower)
OneOrMore = BeforeValidator(_listed)
Number = Annotated[float, BeforeValidator(_decimal_point)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Format = Annotated[int, Field(ge=1, le=1)]


class Settings(BaseModel):
    """Immutable, with unknown keys as errors. Letter case and hyphens in a key do not matter."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _plain_keys(cls, value: object) -> object:
        return plain_keys(value) if isinstance(value, dict) else value


def plain_keys(mapping: dict[Any, Any]) -> dict[str, Any]:
    plain = {re.sub(r"[\s-]+", "_", str(key).strip().lower()): value for key, value in mapping.items()}
    if len(plain) < len(mapping):
        raise ValueError("a key is given twice, in different spellings")
    return plain


Model = TypeVar("Model", bound=BaseModel)
Value = TypeVar("Value")


def validated(model: type[Model], data: object, where: str, also_known: Iterable[str] = ()) -> Model:
    """`also_known` has further keys of the same file, which a mistyped one may have been meant for."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = [_fault(model, fault, also_known) for fault in error.errors()]
        raise ChallengeError(f"{where} is invalid: {excerpt(faults, 6)}.") from None


def did_you_mean(word: str, valid: Iterable[str]) -> str:
    """A clause that names the nearest valid word, or nothing if none is near."""
    by_folded = {name.casefold(): name for name in valid}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.5)
    return f" (did you mean {by_folded[nearest[0]]!r}?)" if nearest else ""


def respelt(given: Mapping[str, Value], names: Collection[str]) -> dict[str, Value]:
    """`given`, with each key that is one of `names` in another letter case spelt as that name."""
    spelt = {}
    for key, value in given.items():
        alike = [name for name in names if name.casefold() == str(key).casefold()]
        name = alike[0] if len(alike) == 1 else key
        if name in spelt:
            raise ChallengeError(f"The settings are invalid: {name} is given twice, in different spellings.")
        spelt[name] = value
    return spelt


def _fault(model: type[BaseModel], fault: ErrorDetails, also_known: Iterable[str]) -> str:
    place = [str(step) for step in fault["loc"]]
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        siblings = _keys_at(model, place[:-1]) + (list(also_known) if len(place) == 1 else [])
        message = f"unknown key {place[-1]!r}{did_you_mean(place[-1], siblings)}"
    elif isinstance(fault["input"], str) and fault["type"] != "value_error":
        choices = re.findall(r"'([^']*)'", str(fault.get("ctx", {}).get("expected", "")))
        message += f"; got {printable(fault['input'], 60)!r}{did_you_mean(fault['input'], choices)}"
    return f"{'.'.join(place) or 'the file'}: {message}"


def _keys_at(model: type[BaseModel], place: Sequence[str]) -> list[str]:
    for step in place:
        model = block_of(model, step) or model
    return list(model.model_fields)


def block_of(model: type[BaseModel], key: str) -> type[BaseModel] | None:
    """The schema of the block of settings under `key`, if it is one."""
    annotation = model.model_fields[key].annotation if key in model.model_fields else None
    options = get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
    return next((kind for kind in options if isinstance(kind, type) and issubclass(kind, BaseModel)), None)


def merged(base: Mapping[str, Any], stated: Mapping[str, Any], models: Iterable[type[BaseModel]]) -> dict[str, Any]:
    """`stated` over `base`. A block of settings is merged key by key; any other value, such as a list, is replaced."""
    result = {**base, **stated}
    for model in models:
        for key in base.keys() & stated.keys():
            block = block_of(model, key)
            if block and isinstance(base[key], dict) and isinstance(stated[key], dict):
                result[key] = merged(_spelt_plainly(base[key]), _spelt_plainly(stated[key]), [block])
    return result


def _spelt_plainly(block: dict[Any, Any]) -> dict[str, Any]:
    try:
        return plain_keys(block)
    except ValueError as error:
        raise ChallengeError(f"The settings are invalid: {error}.") from None


def changed_paths(settings: BaseModel) -> list[str]:
    """The dotted paths of the settings that are not at their defaults."""
    paths = []
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        if isinstance(value, BaseModel) and isinstance(field.default, BaseModel):
            paths += [f"{name}.{path}" for path in changed_paths(value)]
        elif value != field.default:
            paths.append(name)
    return paths


@contextmanager
def settings_file(name: str) -> Iterator[None]:
    """Turns a reader's complaint about one of the organiser's settings files into their error."""
    try:
        yield
    except BadFileError as error:
        raise ChallengeError(str(error.about(name))) from None
