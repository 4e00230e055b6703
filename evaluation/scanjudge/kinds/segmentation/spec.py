"""eval_spec.yaml of a segmentation task: the kind's settings, then those of its metrics."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from scanjudge.core.errors import ChallengeError
from scanjudge.core.schema import Lower, NonNegative, Number, OneOrMore, Positive, Settings
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.task_files import CommonSpec, MetricNames
from scanjudge.io.placement import Geometry

MODES = ("3d_volumetric", "2d", "2d_instance", "3d_instance")
FOREGROUND = "foreground"  # the region of all objects in an instance map
Label = Annotated[int, Field(ge=0, lt=2**31)]
Region = Annotated[list[Annotated[int, Field(ge=1, lt=2**31)]], Field(min_length=1), OneOrMore]
Spacing = Annotated[list[Positive], BeforeValidator(lambda mm: [mm] if isinstance(mm, str | int | float) else mm)]
# A task file's values arrive as text, which a Literal does not convert.
Connectivity = Annotated[Literal[6, 18, 26], BeforeValidator(lambda n: int(n) if n in ("6", "18", "26") else n)]
Consensus = Literal["majority", "unanimous", "union", "intersection"]
_Types = Annotated[dict[Annotated[int, Field(ge=1, le=255)], str], Field(min_length=1)]
_Iou = Annotated[Number, Field(ge=0, le=1)]


def has_instance_maps(folder: TaskFolder) -> bool:
    return "instance" in (folder.info.mode or "")


class SegmentationSpec(CommonSpec):
    label_space: dict[Label, str] | None = None
    eval_regions: Annotated[dict[str, Region], Field(min_length=1)] | None = None
    instance_types: _Types | None = Field(None, exclude=True)  # a result has them among its regions
    array_file: Annotated[str, Field(pattern=r"(?i)^[^/\\]+\.npy$")] | None = Field(None, exclude=True)
    label_map: dict[int, Label] = {}
    ignore_label: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    roi: bool | None = None  # None: if there is such a folder
    threshold: Annotated[Number, Field(gt=0, le=1)] | None = None
    probabilities: Annotated[Literal["with_labels", "alone"] | None, Lower] = None
    consensus: Annotated[Consensus, Lower] = "majority"
    metrics: MetricNames = ["dice", "hd95"]
    both_empty: Annotated[Literal["perfect", "skip", "zero"], Lower] = "skip"
    skip_empty_reference: Annotated[list[Annotated[str, Lower]], OneOrMore] = []
    missing_structures: Annotated[Literal["reject", "empty"] | None, Lower] = None
    geometry: Annotated[Geometry, Lower] = "strict"
    spacing_mm: Spacing | None = None

    @model_validator(mode="after")
    def _has_plain_types(self) -> Self:
        if not self.instance_types:
            return self
        if len(self.regions()) <= len(self.instance_types):
            raise ValueError(f"instance_types needs another name for each type, and none may be {FOREGROUND}")
        for name in ("label_space", "eval_regions", "label_map", "ignore_label", "threshold"):
            if getattr(self, name):
                raise ValueError(f"{name} is for label maps, and cannot be used with instance_types")
        return self

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        named = {*(self.label_space or {}), *(label for labels in self.regions().values() for label in labels)}
        if self.ignore_label in named:
            raise ValueError(f"ignore_label {self.ignore_label} is never scored; take it out of the labels and regions")
        if self.ignore_label in self.label_map:
            raise ValueError(f"label_map renames {self.ignore_label}, so no voxel would keep the ignore_label")
        if self.threshold and not {0, 1}.isdisjoint(self.label_map):
            raise ValueError("with a threshold, 0 and 1 are probabilities, which label_map cannot rename")
        if self.label_space is not None:
            if not self.eval_regions and len(self.regions()) != len(set(self.label_space) - {0}):
                raise ValueError("label_space gives two labels the same name")
            used = {label for labels in self.regions().values() for label in labels} | set(self.label_map.values())
            if foreign := used - {0, self.ignore_label or 0, *self.label_space}:
                raise ValueError(f"eval_regions or label_map uses label {min(foreign)}, which label_space lacks")
        return self

    def scoring(self) -> dict[str, Any]:
        """Without `probabilities` and `consensus` at their defaults, as most tasks have no use for them."""
        defaults = ("probabilities", None), ("consensus", "majority")
        return {name: value for name, value in super().scoring().items() if (name, value) not in defaults}

    def spacing_of(self, ndim: int) -> tuple[float, ...]:
        """`spacing_mm`, in which a single value stands for every axis."""
        steps = tuple(self.spacing_mm or [1.0])
        return steps * ndim if len(steps) == 1 else steps

    def regions(self) -> dict[str, list[int]]:
        if self.instance_types:
            return {FOREGROUND: list(self.instance_types)} | {name: [n] for n, name in self.instance_types.items()}
        return self.eval_regions or {name: [label] for label, name in (self.label_space or {}).items() if label}


class SurfaceSettings(Settings):
    surface: Annotated[Literal["directed", "pooled", "area_weighted"], Lower] = Field(
        "directed", description="as MONAI; pooled is MedPy's, area_weighted is surface-distance's"
    )
    surface_connectivity: Connectivity = Field(
        6, description="a voxel is on the surface if one of that many neighbours is outside"
    )
    distance_unit: Annotated[Literal["mm", "voxels"], Lower] = Field(
        "mm", description="or voxels, in which penalty_mm and nsd_tolerance_mm then count too"
    )

    @model_validator(mode="after")
    def _has_border_voxels(self) -> Self:
        if self.surface == "area_weighted" and self.surface_connectivity != 6:
            raise ValueError("surface_connectivity chooses border voxels, which `surface: area_weighted` does not use")
        return self

    @property
    def in_voxels(self) -> bool:
        return self.distance_unit == "voxels"


class PenaltySettings(Settings):
    penalty_mm: Positive | None = Field(
        None, description="the distance when one side is empty; by default the grid's diagonal, or 374 for a lesion"
    )


class ToleranceSettings(Settings):
    nsd_tolerance_mm: NonNegative | dict[str, NonNegative] = Field(1.0, description="or one value per region")

    def tolerance(self, region: str) -> float:
        if not isinstance(self.nsd_tolerance_mm, dict):
            return self.nsd_tolerance_mm
        if region not in self.nsd_tolerance_mm:
            raise ChallengeError("nsd_tolerance_mm must give one value, or one for each region by name.")
        return self.nsd_tolerance_mm[region]


class DistanceSettings(PenaltySettings, SurfaceSettings):
    pass


class NsdSettings(ToleranceSettings, SurfaceSettings):
    pass


class LesionSpec(Settings):
    growth: Annotated[int, Field(ge=0, le=50)] = 3
    min_volume_mm3: NonNegative = 50.0


class LesionSettings(Settings):
    lesion: LesionSpec = Field(LesionSpec(), description="how BraTS joins lesions, and which it drops")


class LesionDistanceSettings(LesionSettings, PenaltySettings):
    pass


class LesionNsdSettings(LesionSettings, ToleranceSettings):
    pass


class ConnectivitySettings(Settings):
    connectivity: Connectivity = Field(26, description="the neighbours that join a voxel to an object")


class Matching(Settings):
    rule: Annotated[Literal["overlap", "one_to_one"], Lower] = "overlap"
    min_iou: _Iou = 0.0
    min_volume_mm3: NonNegative = 0.0


class MatchingSettings(ConnectivitySettings):
    matching: Matching = Field(Matching(), description="when an object counts as found")


class PanopticSettings(ConnectivitySettings):
    pq_min_iou: _Iou = Field(0.5, description="the least IoU of a match in pq, sq and rq")
