"""eval_spec.yaml of a registration task."""

from typing import Annotated, Literal

from pydantic import Field

from scanjudge.contract.readers.fields import FieldUnits
from scanjudge.core.schema import Lower, NonNegative, OneOrMore
from scanjudge.ground_truth.task_files import CommonSpec, Names

LandmarkUnits = Literal["voxels", "voxels_from_1", "lps_mm", "ras_mm"]
DistanceUnit = Annotated[Literal["mm", "voxels"], Lower]
Label = Annotated[int, Field(ge=1, lt=2**31)]


class RegistrationSpec(CommonSpec):
    pairs: Names | None = None  # the files that list them; by default the one that is there
    field_units: Annotated[FieldUnits | None, Lower] = None
    landmark_units: Annotated[LandmarkUnits | None, Lower] = None
    landmarks: Annotated[Literal["landmarks", "keypoints"], Lower] = "landmarks"  # the folder's name
    blobs: Annotated[Literal["as_points", "warped"], Lower] = "as_points"  # the landmarks in an image
    labels: Annotated[list[Label], Field(min_length=1), OneOrMore] | None = None  # by default all
    geometry: Annotated[Literal["strict", "trust_reference"], Lower] = "strict"  # of labels and masks, to their image
    moving_edge: Annotated[Literal["voxel_face", "voxel_centre"], Lower] = "voxel_face"
    interpolation: Annotated[Literal["linear", "cubic"], Lower] = "linear"
    tre_unit: DistanceUnit = "mm"
    hd95_unit: DistanceUnit = "mm"
    surface: Annotated[Literal["directed", "pooled", "area_weighted"], Lower] = "directed"
    jacobian_offset: NonNegative = 0.0
    jacobian_frame: Annotated[Literal["space", "indices"], Lower] = "space"  # of a field in voxels
    jacobian_region: Annotated[Literal["whole", "fixed_mask", "moving_image"], Lower] = "whole"
