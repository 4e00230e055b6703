"""From a backbone's name to a `Network`, with every file present and hashed."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from scanjudge.core.errors import ChallengeError
from scanjudge.features.backbones import BACKBONES, CT_CLIP, OPEN_CLIP, Network
from scanjudge.features.open_clip_files import open_clip_files
from scanjudge.features.settings import ClipSpec
from scanjudge.features.weights import WeightStore


def has_ct_extra() -> bool:
    return all(map(find_spec, ("torch", "torchvision", "open_clip", "pytorch_fid")))


def resolve_networks(names: Mapping[str, str], clip: ClipSpec, home: Path, store: WeightStore) -> dict[str, Network]:
    """`names` maps fvd, clip and fid to their backbones. `home` anchors a `local-dir:` model."""
    networks, faults = {}, []
    for metric, name in names.items():
        if not has_ct_extra() and not (metric != "clip" and BACKBONES[name].plugin_sha256):
            raise ChallengeError('CT generation needs torch: run `pip install ".[ct]"` in the scanjudge folder.')
        try:
            if metric == "clip" and name.lower() != CT_CLIP:
                networks[metric] = Network(OPEN_CLIP, tuple(open_clip_files(clip, home, store).items()))
            else:
                backbone = BACKBONES[name.lower()]
                files = tuple((key, store.get(file)) for key, file in backbone.weights.items())
                networks[metric] = Network(backbone.name, files, backbone.plugin_sha256)
        except ChallengeError as error:
            faults.append(str(error))
    if faults:
        raise ChallengeError("\n".join(faults))
    return networks
