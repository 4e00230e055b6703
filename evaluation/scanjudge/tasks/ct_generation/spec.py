"""eval_spec.yaml of a CT-generation task. A protocol is a set of defaults for one pipeline."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from scanjudge.core.schema import Lower, OneOrMore, plain_keys
from scanjudge.features.backbones import CT_CLIP as CT_CLIP
from scanjudge.features.settings import BIOMED_CLIP as BIOMED_CLIP
from scanjudge.features.settings import PLANES as PLANES
from scanjudge.features.settings import ClipSpec as ClipSpec
from scanjudge.features.settings import FidSpec as FidSpec
from scanjudge.features.settings import FvdSpec as FvdSpec
from scanjudge.features.settings import Intensity
from scanjudge.features.volumes import Reading
from scanjudge.ground_truth.task_files import CommonSpec
from scanjudge.results.model import Key
from scanjudge.tasks.ct_generation.protocols import PROTOCOLS, Protocol

Metric = Literal["fvd", "clip", "fid"]


class CtSpec(CommonSpec):
    on_missing: Annotated[Literal["reject"], Lower] = "reject"
    protocol: Annotated[Protocol, Lower] = "standard"
    metrics: Annotated[list[Annotated[Metric, Lower]], Field(min_length=1), OneOrMore] = ["fvd", "clip", "fid"]
    intensity: Intensity = "hu"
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

    @model_validator(mode="after")
    def _one_window(self) -> Self:
        own_windows = self.clip.window_hu != ClipSpec().window_hu or self.fid.window_hu != FidSpec().window_hu
        if self.intensity != "hu" and own_windows:
            raise ValueError("intensity holds for every network, so leave out clip.window_hu and fid.window_hu")
        return self

    def reading(self) -> Reading:
        return Reading(self.intensity, self.check_hounsfield, as_simpleitk=self.protocol.startswith("vlm3d"))

    def scoring(self) -> dict[str, Any]:
        """Leaves out the default intensity, as results of format 1 do, so that `rank` can compare with them."""
        return {name: value for name, value in super().scoring().items() if (name, value) != ("intensity", "hu")}

    def overrides(self) -> dict[str, Any]:
        """The settings in use that differ from the protocol's."""
        own, usual = self.scoring(), CtSpec(protocol=self.protocol).scoring()
        changed = {
            f"{block}.{name}": value
            for block in self.backbones()
            for name, value in own[block].items()
            if value != usual[block][name]
        }
        return changed if self.intensity == "hu" else changed | {"intensity": own["intensity"]}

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
