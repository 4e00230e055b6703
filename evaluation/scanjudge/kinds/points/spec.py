"""eval_spec.yaml of a points task. The settings of FROC lie with its record."""

import re
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from scanjudge.contract.readers.points import UNITS, USUAL_NAMES, Unit
from scanjudge.core.schema import Lower, Number, OneOrMore, Positive, did_you_mean
from scanjudge.ground_truth.task_files import CommonSpec, Names

DETECTION, LANDMARKS = "detection", "landmarks"
LABEL_ROLES = {DETECTION: "class", LANDMARKS: "landmark"}
REFERENCE = "reference"  # as a setting's value: the ground truth has it, for each point or case
PER_MM = {"mm": 1, "um": 1000}


class Length(NamedTuple):
    value: float
    unit: Unit

    @classmethod
    def of(cls, text: str) -> "Length":
        found = re.fullmatch(r"((?:\d*[.,]?\d+|\d+\.)(?:e[-+]?\d+)?)\s*(\w+)", text.casefold())
        if not found or found[2] not in UNITS or re.fullmatch(r"[1-9]\d{0,2},\d{3}", found[1]):
            raise ValueError(f"write a length with its unit, as in `7.5 um`, `2 mm` or `15 px`; got {text!r}")
        length = cls(float(found[1].replace(",", ".")), UNITS[found[2]])
        if not 0 < length.value < 1e12:
            raise ValueError(f"a length must be above 0; got {text!r}")
        return length

    def __str__(self) -> str:
        return f"{self.value:.12g} {self.unit}"


def _length(value: object) -> str:
    return str(Length.of(str(value).strip()))


def _radius(value: object) -> object:
    if isinstance(value, dict):
        return {str(name): _length(length) for name, length in value.items()}
    return REFERENCE if str(value).casefold() == REFERENCE else value and _length(value)


def _unit(value: object) -> object:
    return UNITS.get(str(value).casefold(), value)


def _spacing(value: object) -> object:
    if value is None:
        return None
    if str(value).casefold() == REFERENCE:
        return REFERENCE
    if isinstance(value, dict):
        return {str(axis): _size_mm(size) for axis, size in value.items()}
    return [_size_mm(size) for size in (value if isinstance(value, list) else [value])]


def _size_mm(value: object) -> float:
    try:
        return Length.of(f"{value} mm").value
    except ValueError:
        raise ValueError(
            f"write a size in mm above 0 without its unit, as 0.00025 for 0.25 um; got {value!r}"
        ) from None


def _classes(value: object) -> object:
    """From each value in the files to its name in the keys."""
    values = [value] if isinstance(value, str | int) else value
    values = dict(zip(values, values, strict=True)) if isinstance(values, list) else values
    if not isinstance(values, dict):
        return values
    classes = {str(key): str(name) for key, name in values.items()}
    if len(set(classes.values())) < len(classes):
        raise ValueError("two values have one name. Merge them in the files, or all classes with `classes: []`")
    return classes


def _coordinates(places: list[str]) -> list[str]:
    named = [place for place in places if place != "unused"]
    if len(set(named)) < len(named) or not {"x", "y"} <= set(named):
        raise ValueError("name x and y, and nothing twice")
    return places


def _columns(columns: dict[str, str]) -> dict[str, str]:
    for role in columns:
        if role not in USUAL_NAMES:
            raise ValueError(f"{role!r} is none of {', '.join(USUAL_NAMES)}{did_you_mean(role, USUAL_NAMES)}")
    return columns


Stated = Annotated[str, BeforeValidator(_length)]
Coordinate = Annotated[Literal["x", "y", "z", "class", "case", "confidence", "unused"], Lower]
Matching = Literal["optimal", "by_distance", "by_confidence", "by_reference", "nearest", "any"]


class PointsSpec(CommonSpec):
    unit: Annotated[Unit | None, BeforeValidator(_unit)] = None
    spacing_mm: Annotated[
        list[Positive] | dict[str, Positive] | Literal["reference"] | None, BeforeValidator(_spacing)
    ] = None
    coordinates: Annotated[list[Coordinate], AfterValidator(_coordinates)] | None = None
    columns: Annotated[dict[Annotated[str, Lower], str], AfterValidator(_columns)] = {}
    at_radius: Annotated[Literal["hit", "miss"], Lower] = "hit"

    radius: Annotated[str | dict[str, str] | None, BeforeValidator(_radius)] = None
    fallback_radius: Stated | None = None
    matching: Annotated[Matching, Lower] = "optimal"
    classes: Annotated[dict[str, str] | None, BeforeValidator(_classes)] = None
    ignored_classes: Names = []
    file_per_class: bool = False
    average: Annotated[Literal["classes", "pooled"], Lower] = "classes"
    threshold: Annotated[Number, Field(ge=0, le=1)] | None = None
    area_unit: Annotated[Unit | None, BeforeValidator(_unit)] = None

    landmarks: Names | None = None
    success_within: Annotated[list[Stated], Field(min_length=1), OneOrMore] = ["2 mm"]
    worst_error: Stated | None = None


ONLY_IN_MODE = {
    DETECTION: (
        *("radius", "fallback_radius", "matching", "threshold", "area_unit"),
        *("classes", "ignored_classes", "file_per_class", "average"),
    ),
    LANDMARKS: ("landmarks", "success_within", "worst_error"),
}
