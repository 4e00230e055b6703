"""eval_spec.yaml of a CT-generation task. A protocol is a set of defaults for one pipeline."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from scanjudge.core.errors import ChallengeError, UsageError, excerpt
from scanjudge.core.schema import Lower, Settings, did_you_mean, plain_keys, validated
from scanjudge.features.backbones import CT_CLIP
from scanjudge.features.preprocess import ClipSpec, Count, FidSpec, FvdSpec, Intensity
from scanjudge.features.volumes import Reading
from scanjudge.ground_truth.task_files import CommonSpec, MetricNames

CHOICE_NAMES = ("fvd", "clip", "fid", "kid", "prdc", "ms_ssim", "copies")
_OF_WHOLE_SETS = ("fvd", "fid", "kid", "prdc", "ms_ssim")
COMPARISON = "comparison"  # the id of the task that `compare` makes
Protocol = Literal["standard", "quick", "vlm3d-2025", "vlm3d-2026"]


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


# Each protocol's departures from the default settings of the networks.
PROTOCOLS: dict[str, dict[str, dict[str, Any]]] = {
    "standard": {"fvd": {}, "clip": {}, "fid": {}},
    "quick": {  # few slices at nearly full resolution: coarser ones weigh noise against blur otherwise
        "fvd": {"max_triplets": 12},
        "clip": {"slices": 8},
        "fid": {"backbone": "resnet50", "spacing_mm": 1.25, "shape": (320, 320, 320), "slice_stride": 24},
    },
    "vlm3d-2025": _vlm3d("radimagenet_resnet50", 0.0, "first"),
    "vlm3d-2026": _vlm3d("squeezenet1_1", 1e-6, "last"),
}


class PrdcSpec(Settings):
    neighbours: Count = 5


class MsSsimSpec(Settings):
    max_volumes: Annotated[int, Field(ge=2, le=64)] = 32  # the pairs grow with its square, and each volume takes 17 MB


class CtSpec(CommonSpec):
    on_missing: Annotated[Literal["reject"], Lower] = "reject"
    protocol: Annotated[Protocol, Lower] = "standard"
    metrics: MetricNames = ["fvd", "clip", "fid"]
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
    def _is_consistent(self) -> Self:
        has_windows = self.clip.window_hu != ClipSpec().window_hu or self.fid.window_hu != FidSpec().window_hu
        if self.intensity != "hu" and has_windows:
            raise ValueError("intensity holds for every network, so leave out clip.window_hu and fid.window_hu")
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

    def reading(self) -> Reading:
        return Reading(self.intensity, self.check_hounsfield, as_simpleitk=self.protocol.startswith("vlm3d"))

    @property
    def fewest_volumes(self) -> int:
        """On each side: a score of a whole set needs two."""
        return 1 if set(self.metrics).isdisjoint(_OF_WHOLE_SETS) else 2

    def backbones(self) -> dict[str, str]:
        """The networks in use, by the block of their settings. KID, precision and its kin read FVD's features."""
        in_use = {"fvd" if name in ("kid", "prdc") else name for name in self.metrics if self.paired or name != "clip"}
        names = {"fvd": self.fvd.backbone, "clip": self.clip.model, "fid": self.fid.backbone}
        return {block: name for block, name in names.items() if block in in_use}

    def scoring(self) -> dict[str, Any]:
        """Without the blocks that no metric uses."""
        unused = {"fvd", "clip", "fid"} - set(self.backbones())
        unused |= {"prdc", "ms_ssim"} - set(self.metrics)
        return {name: value for name, value in super().scoring().items() if name not in unused}

    def overrides(self) -> dict[str, Any]:
        """The networks' settings that differ from the protocol's."""
        in_force = self.model_dump(mode="json")
        usual = CtSpec(protocol=self.protocol).model_dump(mode="json")
        changed = {
            f"{block}.{name}": value
            for block in self.backbones()
            for name, value in in_force[block].items()
            if value != usual[block][name]
        }
        return changed | {name: in_force[name] for name in ("intensity", "paired") if in_force[name] != usual[name]}


def require_known(metrics: Sequence[str], of_plugins: Sequence[str], where: str) -> None:
    known = [*CHOICE_NAMES, *of_plugins]
    for n, name in enumerate(metrics):
        if name not in known:
            fault = f"{name!r} is no metric{did_you_mean(name, known)}"
            raise ChallengeError(f"{where} is invalid: metrics.{n}: {fault}. There are: {excerpt(known, 60)}.")


def comparison_settings(given: Mapping[str, Any], has_training: bool) -> dict[str, Any]:
    """Those of `compare` and `VolumeMetrics`, with what their caller has `given`. Raises `UsageError`."""
    metrics = [*_OF_WHOLE_SETS, "copies"] if has_training else list(_OF_WHOLE_SETS)
    settings = {"protocol": "quick", "paired": False, "metrics": metrics, **given}
    try:
        spec = validated(CtSpec, settings, "The choice of settings")
        require_known(spec.metrics, [], "The choice of settings")
    except ChallengeError as error:
        raise UsageError(str(error)) from None
    if "clip" in spec.metrics and not spec.paired:
        raise UsageError("The two sets are unpaired, and `clip` needs pairs.")
    if ("copies" in spec.metrics) != has_training:
        raise UsageError("The metric `copies` and a training set go together; give both or neither.")
    return spec.model_dump(mode="json", exclude_unset=True)
