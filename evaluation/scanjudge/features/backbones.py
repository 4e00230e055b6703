"""The registry of backbones: each network by name, with the files that it needs. Imports no torch."""

from __future__ import annotations

import hashlib
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, TypeVar

from scanjudge.core.errors import ChallengeError
from scanjudge.features.weights import Published, WeightFile

CT_CLIP, OPEN_CLIP = "ct-clip", "open_clip"
OPEN_CLIP_CONFIG = "open_clip_config.json"

Takes = Literal["slices", "volume", "clip"]
Paths = Mapping[str, Path]
Build = TypeVar("Build", bound=Callable[[Paths], Any])


@dataclass(frozen=True)
class Backbone:
    """`build` gets the paths of `weights` under the same names, and returns the network."""

    name: str
    takes: Takes
    build: Callable[[Paths], Any]
    weights: Mapping[str, Published] = field(default_factory=dict)
    plugin_sha256: str = ""  # of the file that registered it; empty if it is built in


@dataclass(frozen=True)
class Network:
    """A backbone with its files found and hashed: a small value that travels to workers."""

    name: str
    files: tuple[tuple[str, WeightFile], ...]
    plugin_sha256: str = ""

    @property
    def backbone(self) -> Backbone:
        backbone = BACKBONES.get(self.name)
        if backbone is None or backbone.plugin_sha256 != self.plugin_sha256:
            raise ChallengeError(
                f"The plug-in that registers the backbone {self.name} is absent from a worker, or changed during the "
                "run, or another plug-in uses the same name."
            )
        return backbone

    @property
    def paths(self) -> Paths:
        return {name: file.path for name, file in self.files}

    @property
    def hashes(self) -> dict[str, str]:
        """All that the network's output depends on, apart from scanjudge's own code."""
        plugin = {"plug-in": self.plugin_sha256} if self.plugin_sha256 else {}
        return {name: file.sha256 for name, file in self.files} | plugin


def _built_in(name: str, takes: Takes, module: str = "", **weights: Published) -> Backbone:
    def build(paths: Paths) -> Any:
        return import_module(f"{__package__}.networks.{module or name}")

    return Backbone(name, takes, build, weights)


def _on_hub(repo: str, revision: str, sha256: str, name: str = "model.safetensors") -> Published:
    return Published(name, repo, revision, sha256=sha256, unique_name=False)


def _download(url: str) -> Published:
    name = url.rpartition("/")[2]
    return Published(name, url=url, sha256=name.removesuffix(".pth").rpartition("-")[2])


_BUILT_IN = (
    _built_in(
        "ctnet_imagenet",
        "volume",
        weights=_on_hub(
            "timm/resnet18.a1_in1k",
            "491b427b45c94c7fb0e78b5474cc919aff584bbf",
            "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
        ),
    ),
    _built_in(
        "ctnet",
        "volume",
        weights=Published(
            "CTNet28_ctclip_whole_data_18classes", advice="No public copy is known; ask the VLM3D organisers."
        ),
    ),
    _built_in(
        "inception",
        "slices",
        weights=_download(
            "https://github.com/mseitzer/pytorch-fid/releases/download/fid_weights/pt_inception-2015-12-05-6726825d.pth"
        ),
    ),
    _built_in(
        "resnet50",
        "slices",
        weights=_on_hub(
            "timm/resnet50.a1_in1k",
            "767268603ca0cb0bfe326fa87277f19c419566ef",
            "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
        ),
    ),
    _built_in(
        "radimagenet_resnet50",
        "slices",
        weights=Published(
            "RadImageNet-ResNet50_notop.pth", advice="github.com/Warvito/radimagenet-models links to it."
        ),
    ),
    _built_in(
        "squeezenet1_1", "slices", weights=_download("https://download.pytorch.org/models/squeezenet1_1-b8a52dc0.pth")
    ),
    _built_in(
        CT_CLIP,
        "clip",
        module="ct_clip",
        weights=Published("CT-CLIP_v2.pt", advice="It is in the gated Hugging Face dataset ibrahimhamamci/CT-RATE."),
        vocabulary=Published("vocab.txt", "microsoft/BiomedVLP-CXR-BERT-specialized"),
    ),
    _built_in(OPEN_CLIP, "clip", module="open_clip_model"),  # its files depend on `clip.model`
)
BACKBONES = {backbone.name: backbone for backbone in _BUILT_IN}


def backbone_names(takes: Takes) -> list[str]:
    return [name for name, backbone in BACKBONES.items() if backbone.takes == takes]


def register_backbone(
    name: str, *, takes: Literal["slices", "volume"], weights: Mapping[str, str | Published] | None = None
) -> Callable[[Build], Build]:
    """Adds a backbone that `fid.backbone` (slices) or `fvd.backbone` (either) can name.

    The decorated function gets the paths of `weights` under the same keys, and returns the network: a function of
    NumPy arrays, or a torch module. The network takes float32 in [0, 1], as (n, 1, rows, columns) for `slices` and
    as (1, 1, z, x, y) for `volume`, and returns (n, features). A weight given as a plain file name is looked for in
    the weights folder; a `Published` one can also be fetched.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ChallengeError(f"The backbone name {name!r} must be lower-case letters, digits and underscores.")
    if any(name == backbone.name for backbone in _BUILT_IN):
        raise ChallengeError(f"The backbone {name} is built in. Give yours another name.")
    if takes not in ("slices", "volume"):
        raise ChallengeError(f"The backbone {name} must take 'slices' or 'volume', not {takes!r}.")
    files = {key: Published(file) if isinstance(file, str) else file for key, file in (weights or {}).items()}

    def register(build: Build) -> Build:
        source = Path(inspect.getfile(build))
        code = source.read_bytes() if source.is_file() else inspect.getsource(build).encode()  # a notebook's cell
        BACKBONES[name] = Backbone(name, takes, build, files, hashlib.sha256(code).hexdigest())
        return build

    return register
