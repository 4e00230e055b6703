"""The backbones, built in or from plug-ins: each network by name, with the files that it needs. Imports no torch."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

from scanjudge.core.types import Array
from scanjudge.execution.jobs import Plugin
from scanjudge.features.weights import Published, WeightFile

CT_CLIP, OPEN_CLIP = "ct-clip", "open_clip"
OPEN_CLIP_CONFIG = "open_clip_config.json"

# Triplets are three axial slices as the channels of one image. A CLIP model has a preprocessing of its own.
Takes = Literal["slices", "triplets", "volume", "clip"]
Paths = Mapping[str, Path]


@dataclass(frozen=True)
class Backbone:
    """`build` gets the paths of `weights` under the same names.

    A plug-in's returns the network itself. A built-in one returns the network's parts by name, ready for export.
    """

    name: str
    takes: Takes
    build: Callable[[Paths], Any]
    weights: Mapping[str, Published] = field(default_factory=dict)
    embed_texts: Callable[[Paths, str, Sequence[str]], tuple[Array, list[bool]]] | None = None


@dataclass(frozen=True)
class Network:
    """A backbone with its files found and hashed: a small value that travels to workers."""

    name: str
    files: tuple[tuple[str, WeightFile], ...]
    plugin: Plugin | None = None  # the one that registers it, unless it is built in

    @property
    def backbone(self) -> Backbone:
        return (declared_in(self.plugin) if self.plugin else BACKBONES)[self.name]

    @property
    def paths(self) -> Paths:
        return {name: file.path for name, file in self.files}

    @property
    def hashes(self) -> dict[str, str]:
        """All that the network's output depends on, apart from scanjudge's own code."""
        plugin = {"plug-in": self.plugin.sha256} if self.plugin else {}
        return {name: file.sha256 for name, file in self.files} | plugin


def _deferred(function: str) -> Callable[..., Any]:
    """Importing a network's module imports torch, so it waits for the call."""
    return lambda *arguments: resolve_name(f"{__package__}.networks.{function}")(*arguments)


def _encoder(name: str, takes: Takes, weights: Published) -> Backbone:
    return Backbone(name, takes, _deferred(f"encoders:{name}"), {"weights": weights})


def _clip(name: str, module: str, **weights: Published) -> Backbone:
    return Backbone(name, "clip", _deferred(f"{module}:build"), weights, _deferred(f"{module}:embed_texts"))


def _download(url: str) -> Published:
    name = url.rpartition("/")[2]
    return Published(name, url=url, sha256=name.removesuffix(".pth").rpartition("-")[2])


_on_hub = partial(Published, "model.safetensors", unique_name=False)
_RESNET18 = _on_hub(
    "timm/resnet18.a1_in1k",
    "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    sha256="80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
)
_RESNET50 = _on_hub(
    "timm/resnet50.a1_in1k",
    "767268603ca0cb0bfe326fa87277f19c419566ef",
    sha256="773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
)
_DINOV2 = _on_hub(
    "facebook/dinov2-small",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
)
_INCEPTION = (
    "https://github.com/mseitzer/pytorch-fid/releases/download/fid_weights/pt_inception-2015-12-05-6726825d.pth"
)
_CTNET = Published("CTNet28_ctclip_whole_data_18classes", advice="No public copy is known; ask the VLM3D organisers.")
_RADIMAGENET = Published("RadImageNet-ResNet50_notop.pth", advice="github.com/Warvito/radimagenet-models links to it.")
_CT_CLIP = Published("CT-CLIP_v2.pt", advice="It is in the gated Hugging Face dataset ibrahimhamamci/CT-RATE.")
_CXR_BERT = Published("vocab.txt", "microsoft/BiomedVLP-CXR-BERT-specialized")
_BUILT_IN = (
    _encoder("ctnet_imagenet", "triplets", _RESNET18),
    _encoder("ctnet", "triplets", _CTNET),
    _encoder("inception", "slices", _download(_INCEPTION)),
    _encoder("resnet50", "slices", _RESNET50),
    _encoder("dinov2", "slices", _DINOV2),
    _encoder("radimagenet_resnet50", "slices", _RADIMAGENET),
    _encoder("squeezenet1_1", "slices", _download("https://download.pytorch.org/models/squeezenet1_1-b8a52dc0.pth")),
    _clip(CT_CLIP, "ct_clip", weights=_CT_CLIP, vocabulary=_CXR_BERT),
    _clip(OPEN_CLIP, "open_clip_model"),  # its files depend on `clip.model`
)
BACKBONES = {backbone.name: backbone for backbone in _BUILT_IN}


def declared_in(plugin: Plugin) -> dict[str, Backbone]:
    return {value.name: value for value in vars(plugin.module()).values() if isinstance(value, Backbone)}


def register_backbone(
    name: str, *, takes: Literal["slices", "volume"], weights: Mapping[str, str | Published] | None = None
) -> Callable[[Callable[[Paths], Any]], Backbone]:
    """Makes a function of a plug-in a backbone that `fid.backbone` (slices) or `fvd.backbone` (either) can name.

    The decorated function gets the paths of `weights` under the same keys, and returns the network: a function of
    NumPy arrays, or a torch module. The network takes float32 in [0, 1], as (n, 1, rows, columns) for `slices` and
    as (1, 1, z, x, y) for `volume`, and returns (n, features). A weight given as a plain file name is looked for in
    the weights folder; a `Published` one can also be fetched.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ValueError(f"The backbone name {name!r} must be lower-case letters, digits and underscores.")
    if name in BACKBONES:
        raise ValueError(f"The backbone {name} is built in. Give yours another name.")
    if takes not in ("slices", "volume"):
        raise ValueError(f"The backbone {name} must take 'slices' or 'volume', not {takes!r}.")
    files = {key: Published(file) if isinstance(file, str) else file for key, file in (weights or {}).items()}
    return lambda build: Backbone(name, takes, build, files)
