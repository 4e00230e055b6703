"""From a backbone's name to a `Network`, with every file present and hashed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from scanjudge.core.errors import ChallengeError, Finding
from scanjudge.core.pip_extras import MissingExtraError
from scanjudge.execution.plugin_code import Plugin
from scanjudge.features import exports
from scanjudge.features.backbones import BACKBONES, CT_CLIP, OPEN_CLIP, Network, declared_in
from scanjudge.features.exports import has_ct_extra as has_ct_extra
from scanjudge.features.open_clip_files import open_clip_files
from scanjudge.features.settings import ClipSpec
from scanjudge.features.weights import UnavailableError, WeightStore

_TAKES = {"fvd": ("triplets", "volume", "slices"), "fid": ("slices",)}


def unresolved(names: Mapping[str, str], plugins: Sequence[Plugin]) -> dict[str, Network]:
    """The network of each metric in `names`, without its files. Raises for a name that no single backbone has."""
    known = [Network(name, ()) for name in BACKBONES]
    known += [Network(name, (), plugin) for plugin in plugins for name in declared_in(plugin)]
    networks = {}
    for metric, name in names.items():
        if metric == "clip":
            networks[metric] = Network(CT_CLIP if name.lower() == CT_CLIP else OPEN_CLIP, ())
            continue
        fitting = [network for network in known if network.backbone.takes in _TAKES[metric]]
        found = [network for network in fitting if network.name == name]
        if not found:
            raise ChallengeError(
                f"{metric}.backbone cannot be {name!r}. Choose {', '.join(network.name for network in fitting)}, "
                "or list the plug-in that registers it in task.yaml."
            )
        if len(found) > 1:
            raise ChallengeError(f"Two plug-ins register the backbone {name}; rename one.")
        networks[metric] = found[0]
    return networks


def resolve_networks(
    networks: Mapping[str, Network], clip: ClipSpec, home: Path, *, weights: Path | None, offline: bool
) -> tuple[dict[str, Network], list[Finding]]:
    """The same networks with their files, and notices about those. `home` anchors a `local-dir:` model."""
    resolved, notices, faults = {}, [], []
    for metric, network in networks.items():
        needs_export = not (network.plugin or has_ct_extra())
        store = WeightStore(weights, offline or needs_export, exports.remembered_files() if needs_export else ())
        try:
            resolved[metric] = (_exported if needs_export else _with_files)(network, clip, home, store)
        except MissingExtraError:
            raise
        except ChallengeError as error:
            faults.append(str(error))
        notices += store.notices
    if faults:
        raise ChallengeError("\n".join(faults))
    return resolved, list(dict.fromkeys(notices))


def _with_files(network: Network, clip: ClipSpec, home: Path, store: WeightStore) -> Network:
    if network.name == OPEN_CLIP:
        files = open_clip_files(clip, home, store)
    else:
        files = {key: store.get(file) for key, file in network.backbone.weights.items()}
    return replace(network, files=tuple(files.items()))


def _exported(network: Network, clip: ClipSpec, home: Path, store: WeightStore) -> Network:
    """Without torch, a network runs only if `prepare` has exported these very weights."""
    if store.exported and find_spec("onnxruntime"):
        with suppress(UnavailableError):
            network = _with_files(network, clip, home, store)
            if exports.exists(network):
                return network
    raise MissingExtraError("ct", f"The network {network.name} has not been exported with these weights, so it")
