"""eval_spec.yaml of a CT-generation task. A protocol is a set of defaults for one pipeline."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from scanjudge.core.schema import Lower, NonNegative, Number, OneOrMore, Positive, Settings, plain_keys
from scanjudge.ground_truth.task_files import CommonSpec
from scanjudge.results.model import Key

PLANES = ("XY", "XZ", "YZ")
CT_CLIP = "ct-clip"
BIOMED_CLIP = "hf-hub:microsoft/BiomedCLIP-PubMedBERT_256-vit_base_patch16_224"
CTNET_SHAPE = (402, 420, 420)


def _rising(window: tuple[float, float]) -> tuple[float, float]:
    if window[0] >= window[1]:
        raise ValueError("a window goes from its lower to its upper value")
    return window


Count = Annotated[int, Field(ge=1)]
Side = Annotated[int, Field(ge=1, le=1024)]
Window = Annotated[tuple[Number, Number], AfterValidator(_rising)]


class FvdSpec(Settings):
    backbone: Annotated[Literal["ctnet_imagenet", "ctnet"], Lower] = "ctnet_imagenet"
    shape: tuple[Side, Side, Side] = CTNET_SHAPE  # z, x, y
    reorient: bool = True
    chunk_size: Annotated[int, Field(ge=2)] | None = None
    ridge: NonNegative = 0.0

    @model_validator(mode="after")
    def _fits_backbone(self) -> Self:
        if self.backbone == "ctnet" and self.shape != CTNET_SHAPE:
            raise ValueError(f"the trained CT-Net takes the shape {list(CTNET_SHAPE)} only")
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
    backbone: Annotated[Literal["inception", "resnet50", "radimagenet_resnet50", "squeezenet1_1"], Lower] = "inception"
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


def _vlm3d(fid_backbone: str, ridge: float, repeated_prompt: str) -> dict[str, dict[str, Any]]:
    return {
        "fvd": {"backbone": "ctnet", "reorient": False, "chunk_size": 4, "ridge": ridge},
        "clip": {
            "model": CT_CLIP,
            "reorient": False,
            "pad_hu": -1.0,
            "swap_spacing": True,
            "missing_prompt": "empty",
            "repeated_prompt": repeated_prompt,
        },
        "fid": {"backbone": fid_backbone, "scaling": "min_max", "padding_slices": True, "max_cases": 100},
    }


PROTOCOLS: dict[str, dict[str, dict[str, Any]]] = {
    "standard": {"fvd": {}, "clip": {}, "fid": {}},
    "vlm3d-2025": _vlm3d("radimagenet_resnet50", 0.0, "first"),
    "vlm3d-2026": _vlm3d("squeezenet1_1", 1e-6, "last"),
}
Metric = Literal["fvd", "clip", "fid"]


class CtSpec(CommonSpec):
    on_missing: Annotated[Literal["reject"], Lower] = "reject"
    protocol: Annotated[Literal["standard", "vlm3d-2025", "vlm3d-2026"], Lower] = "standard"
    metrics: Annotated[list[Annotated[Metric, Lower]], Field(min_length=1), OneOrMore] = ["fvd", "clip", "fid"]
    check_hounsfield: bool = True
    fvd: FvdSpec = FvdSpec()
    clip: ClipSpec = ClipSpec()
    fid: FidSpec = FidSpec()

    @model_validator(mode="before")
    @classmethod
    def _protocol_defaults(cls, data: Any) -> Any:
        if isinstance(data, dict):
            data = plain_keys(data)
            for name, defaults in PROTOCOLS.get(str(data.get("protocol", "standard")).strip().lower(), {}).items():
                if isinstance(given := data.get(name) or {}, dict):
                    data[name] = defaults | plain_keys(given)
        return data

    def overrides(self) -> dict[str, Any]:
        """The settings in use that differ from the protocol's."""
        own, usual = self.scoring(), CtSpec(protocol=self.protocol).scoring()
        return {f"{m}.{name}": value for m in self.metrics for name, value in own[m].items() if value != usual[m][name]}

    def backbones(self) -> dict[str, str]:
        names = {"fvd": self.fvd.backbone, "clip": self.clip.model, "fid": self.fid.backbone}
        return {metric: name for metric, name in names.items() if metric in self.metrics}

    def score_keys(self, has_prompts: bool) -> list[Key]:
        keys = {
            "fvd": [Key("FVD_CTNet", False, "fvd")],
            "clip": [
                *[Key("CLIPScore", True, "clip_i2t")] * has_prompts,
                Key("CLIPScore_I2I", True, "clip_i2i"),
                *[Key("CLIPScore_mean", True, "clip_mean")] * has_prompts,
            ],
            "fid": [Key("FID_2p5D_Avg", False, "fid"), *(Key(f"FID_2p5D_{p}", False, "fid", p) for p in PLANES)],
        }
        return [key for metric in self.backbones() for key in keys[metric]]
