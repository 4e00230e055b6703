"""eval_spec.yaml of a CT-generation task. A protocol is a set of defaults for one pipeline."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from scanjudge.core.errors import ChallengeError, UsageError
from scanjudge.core.schema import Lower, OneOrMore, Settings, plain_keys, validated
from scanjudge.features.backbones import CT_CLIP as CT_CLIP
from scanjudge.features.settings import BIOMED_CLIP as BIOMED_CLIP
from scanjudge.features.settings import PLANES as PLANES
from scanjudge.features.settings import ClipSpec as ClipSpec
from scanjudge.features.settings import Count, Intensity
from scanjudge.features.settings import FidSpec as FidSpec
from scanjudge.features.settings import FvdSpec as FvdSpec
from scanjudge.features.volumes import Reading
from scanjudge.ground_truth.task_files import CommonSpec
from scanjudge.tasks.ct_generation.protocols import PROTOCOLS, Protocol

MetricName = Literal["fvd", "clip", "fid", "kid", "prdc", "ms_ssim", "copies"]
COMPARISON = "comparison"  # the id of the task that `compare` makes
_NEWER_DEFAULTS = {"intensity": "hu", "paired": True, "count": None}


class PrdcSpec(Settings):
    neighbours: Count = 5


class MsSsimSpec(Settings):
    max_volumes: Annotated[int, Field(ge=2, le=64)] = 32  # the pairs grow with its square, and each volume takes 17 MB


class CtSpec(CommonSpec):
    on_missing: Annotated[Literal["reject"], Lower] = "reject"
    protocol: Annotated[Protocol, Lower] = "standard"
    metrics: Annotated[list[Annotated[MetricName, Lower]], Field(min_length=1), OneOrMore] = ["fvd", "clip", "fid"]
    paired: bool = True
    count: Count | None = None
    intensity: Intensity = "hu"
    check_hounsfield: bool = True
    fvd: FvdSpec = FvdSpec()
    clip: ClipSpec = ClipSpec()
    fid: FidSpec = FidSpec()
    prdc: PrdcSpec = PrdcSpec()
    ms_ssim: MsSsimSpec = MsSsimSpec()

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

    @model_validator(mode="after")
    def _fits_pairing(self) -> Self:
        if self.paired and self.count:
            raise ValueError("count needs `paired: false`; a paired task takes one volume for each case")
        if not self.paired and self.fvd.chunk_size:
            raise ValueError("fvd.chunk_size cuts the pairs into chunks, so it needs `paired: true`; set it to null")
        if not self.paired and set(self.metrics) == {"clip"}:
            raise ValueError("clip needs pairs, so `paired: false` leaves nothing to score")
        fewest = self.prdc.neighbours + 1 if "prdc" in self.metrics else self.fewest_volumes
        if self.count and self.count < fewest:
            raise ValueError(f"count must be at least {fewest} for these metrics")
        return self

    @property
    def fewest_volumes(self) -> int:
        """On each side: a score of a whole set needs two."""
        return 1 if set(self.metrics) <= {"clip", "copies"} else 2

    def needs_miniatures(self, *, of_references: bool) -> bool:
        return "ms_ssim" in self.metrics or ("copies" in self.metrics and not of_references)

    def backbones(self) -> dict[str, str]:
        """The networks in use, by the block of their settings. KID, precision and its kin read FVD's features."""
        in_use = {}
        if {"fvd", "kid", "prdc"} & set(self.metrics):
            in_use["fvd"] = self.fvd.backbone
        if "clip" in self.metrics and self.paired:
            in_use["clip"] = self.clip.model
        if "fid" in self.metrics:
            in_use["fid"] = self.fid.backbone
        return in_use

    def scoring(self) -> dict[str, Any]:
        """Without the blocks that no metric uses.

        Settings that release 0.1 lacked are left out at their defaults, so that `rank` can compare with its results.
        """
        unused = {"fvd", "clip", "fid"} - set(self.backbones())
        unused |= {"prdc", "ms_ssim"} - set(self.metrics)
        unused |= {name for name, default in _NEWER_DEFAULTS.items() if getattr(self, name) == default}
        return {name: value for name, value in super().scoring().items() if name not in unused}

    def overrides(self) -> dict[str, Any]:
        """The networks' settings that differ from the protocol's."""
        own, usual = self.model_dump(mode="json"), CtSpec(protocol=self.protocol).model_dump(mode="json")
        changed = {
            f"{block}.{name}": value
            for block in self.backbones()
            for name, value in own[block].items()
            if value != usual[block][name]
        }
        return changed | {name: own[name] for name in ("intensity", "paired") if own[name] != usual[name]}


def comparison_settings(given: Mapping[str, Any], has_training: bool) -> dict[str, Any]:
    """Those of `compare` and `VolumeMetrics`, with what their caller has `given`. Raises `UsageError`."""
    metrics = ["fvd", "fid", "kid", "prdc", "ms_ssim"]
    if has_training:
        metrics.append("copies")
    settings = {"protocol": "quick", "paired": False, "metrics": metrics, **given}
    try:
        spec = validated(CtSpec, settings, "The choice of settings")
    except ChallengeError as error:
        raise UsageError(str(error)) from None
    if "clip" in spec.metrics and not spec.paired:
        raise UsageError("The two sets are unpaired, and `clip` needs pairs.")
    if ("copies" in spec.metrics) != has_training:
        raise UsageError("The metric `copies` and a training set go together; give both or neither.")
    return spec.model_dump(mode="json", exclude_unset=True)
