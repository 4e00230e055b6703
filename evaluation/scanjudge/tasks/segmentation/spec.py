"""eval_spec.yaml of a segmentation task, and the keys that it leads to."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from scanjudge.core.schema import Lower, NonNegative, OneOrMore, Positive, Settings
from scanjudge.ground_truth.task_files import CommonSpec
from scanjudge.results.model import Key

MODES = ("3d_volumetric", "2d", "2d_instance", "3d_instance")
Metric = Literal["dice", "iou", "hd", "hd95", "assd", "nsd", "lesion_dice", "lesion_hd95", "pq"]
KEY_NAMES = {
    "dice": "Dice", "iou": "IoU", "hd": "HD", "hd95": "HD95", "assd": "ASSD", "nsd": "NSD",
    "lesion_dice": "LesionDice", "lesion_hd95": "LesionHD95", "pq": "PQ",
}  # fmt: skip
DISTANCES = {"hd", "hd95", "assd", "lesion_hd95"}
FAILED = "failed_cases"

Label = Annotated[int, Field(ge=0, lt=2**31)]
Region = Annotated[list[Annotated[int, Field(ge=1, lt=2**31)]], Field(min_length=1), OneOrMore]


class LesionSpec(Settings):
    growth: Annotated[int, Field(ge=0, le=50)] = 3
    min_volume_mm3: NonNegative = 50.0


class SegmentationSpec(CommonSpec):
    label_space: dict[Label, str] | None = None
    eval_regions: Annotated[dict[str, Region], Field(min_length=1)] | None = None
    label_map: dict[int, Label] = {}
    metrics: Annotated[list[Annotated[Metric, Lower]], Field(min_length=1), OneOrMore] = ["dice", "hd95"]
    surface: Annotated[Literal["directed", "pooled", "area_weighted"], Lower] = "directed"
    nsd_tolerance_mm: NonNegative | dict[str, NonNegative] = 1.0
    penalty_mm: Positive | None = None
    lesion: LesionSpec = LesionSpec()
    both_empty: Annotated[Literal["perfect", "skip"], Lower] = "perfect"
    geometry: Annotated[Literal["strict", "trust_reference"], Lower] = "strict"
    spacing_mm: list[Positive] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.metrics)) < len(self.metrics):
            raise ValueError("metrics lists a metric twice")
        if self.label_space is not None:
            if not self.eval_regions and len(self.regions()) != len(set(self.label_space) - {0}):
                raise ValueError("label_space gives two labels the same name")
            used = {label for labels in self.regions().values() for label in labels} | set(self.label_map.values())
            if foreign := used - {0, *self.label_space}:
                raise ValueError(f"eval_regions or label_map uses label {min(foreign)}, which label_space lacks")
        if isinstance(self.nsd_tolerance_mm, dict) and set(self.nsd_tolerance_mm) != set(self.regions()):
            raise ValueError("nsd_tolerance_mm must give one value, or one for each region by name")
        return self

    def regions(self) -> dict[str, list[int]]:
        return self.eval_regions or {name: [label] for label, name in (self.label_space or {}).items() if label}

    def tolerance_mm(self, region: str) -> float:
        return self.nsd_tolerance_mm[region] if isinstance(self.nsd_tolerance_mm, dict) else self.nsd_tolerance_mm

    def score_keys(self) -> list[Key]:
        keys = [Key(KEY_NAMES[metric], metric not in DISTANCES, metric) for metric in self.metrics]
        keys += [
            Key(f"{key.name}_{region.replace('.', '_')}", key.higher_is_better, key.metric, region)
            for key in list(keys)
            for region in self.regions()
        ]
        return keys + [Key("FailedCases", False, FAILED)] * (self.on_missing == "worst")


def perfect(metric: str) -> float:
    return 0.0 if metric in DISTANCES else 1.0


def mean_or_perfect(values: Iterable[float], metric: str) -> float:
    """Under `both_empty: skip` there may be nothing to average, and then nothing was wrong."""
    values = list(values)
    return math.fsum(values) / len(values) if values else perfect(metric)


def case_values(per_case: Mapping[str, Any], key: Key) -> list[float | None]:
    """What each case adds to the mean that `key` names; None where the case is left out of it."""
    if key.part is None:
        return [mean_or_perfect((s[key.metric] for s in regions.values()), key.metric) for regions in per_case.values()]
    return [regions[key.part][key.metric] if key.part in regions else None for regions in per_case.values()]
