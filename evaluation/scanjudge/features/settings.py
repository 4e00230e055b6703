"""The settings of each network's input: the `fvd`, `clip` and `fid` blocks of eval_spec.yaml, and `intensity`."""

from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from scanjudge.core.schema import Lower, NonNegative, Number, Positive, Settings

PLANES = ("XY", "XZ", "YZ")
BIOMED_CLIP = "hf-hub:microsoft/BiomedCLIP-PubMedBERT_256-vit_base_patch16_224"
CTNET_SHAPE = (402, 420, 420)


def _rising(window: tuple[float, float]) -> tuple[float, float]:
    if window[0] >= window[1]:
        raise ValueError("a window goes from its lower to its upper value")
    return window


def _one_complaint(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError("give hu, percentiles, or a window [low, high] with low below high") from None


Count = Annotated[int, Field(ge=1)]
Side = Annotated[int, Field(ge=1, le=1024)]
Window = Annotated[tuple[Number, Number], AfterValidator(_rising)]
Intensity = Annotated[Literal["hu", "percentiles"] | Window, Lower, WrapValidator(_one_complaint)]


class FvdSpec(Settings):
    backbone: Annotated[str, Lower] = "ctnet_imagenet"
    shape: tuple[Side, Side, Side] = CTNET_SHAPE  # z, x, y
    reorient: bool = True
    chunk_size: Annotated[int, Field(ge=2)] | None = None
    ridge: NonNegative = 0.0
    max_triplets: Annotated[int, Field(ge=4)] | None = None

    @model_validator(mode="after")
    def _fits_backbone(self) -> Self:
        if self.backbone == "ctnet" and (self.shape != CTNET_SHAPE or self.max_triplets):
            raise ValueError(f"the trained CT-Net takes the shape {list(CTNET_SHAPE)} only, and all of its triplets")
        if self.shape[0] % 3 or self.shape[0] < 12:
            raise ValueError("shape must start with a multiple of 3 slices, at least 12")
        return self


class ClipSpec(Settings):
    model: str = BIOMED_CLIP
    pretrained: str | None = None  # the tag, if `model` is one of open_clip's built-in names
    reorient: bool = True
    slices: Count = 16  # this and the window are for open_clip models
    window_hu: Window = (-1000.0, 400.0)
    pad_hu: Number = -1000.0  # this and the swap are for CT-CLIP
    swap_spacing: bool = False
    prompts: bool = True  # false: score image against image only
    missing_prompt: Annotated[Literal["error", "empty"], Lower] = "error"
    repeated_prompt: Annotated[Literal["error", "first", "last"], Lower] = "error"


class FidSpec(Settings):
    backbone: Annotated[str, Lower] = "inception"
    spacing_mm: Positive = 1.0
    shape: tuple[Side, Side, Side] = (512, 512, 512)  # R, A, S
    window_hu: Window = (-1000.0, 1000.0)
    scaling: Annotated[Literal["window", "min_max"], Lower] = "window"
    padding_slices: bool = False
    max_cases: Count | None = None
    slice_stride: Count = 1

    @model_validator(mode="after")
    def _fits_backbone(self) -> Self:
        if self.backbone == "squeezenet1_1" and min(self.shape) < 17:
            raise ValueError("SqueezeNet needs at least 17 voxels on each axis")
        return self
