"""Loads a network: from a backbone's name to its files, present and hashed, and from those to parts that run."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from scanjudge.core.console import log
from scanjudge.core.errors import ChallengeError, Finding, PluginError, blame_plugin
from scanjudge.core.pip_extras import MissingExtraError
from scanjudge.core.schema import settings_file
from scanjudge.core.types import Array
from scanjudge.execution.jobs import Plugin
from scanjudge.features import exports
from scanjudge.features.backbones import BACKBONES, CT_CLIP, OPEN_CLIP, OPEN_CLIP_CONFIG, Network, declared_in
from scanjudge.features.embedding import Step
from scanjudge.features.preprocess import ClipSpec
from scanjudge.features.sessions import open_part
from scanjudge.features.weights import Published, UnavailableError, WeightFile, WeightStore, on_trial

_TAKES = {"fvd": ("triplets", "volume", "slices"), "fid": ("slices",)}
_OPEN_CLIP_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_TOKENIZER_FILES = (
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.txt", "vocab.json", "merges.txt",
    "spiece.model", "sentencepiece.bpe.model",
)  # fmt: skip
Steps = dict[str, Step]  # a network's parts by name; most have one, `images`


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
        needs_export = not (network.plugin or exports.has_ct_extra())
        store = WeightStore(weights, offline or needs_export, exports.index().files if needs_export else ())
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
        files = _open_clip_files(clip, home, store)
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


def _open_clip_files(spec: ClipSpec, home: Path, store: WeightStore) -> dict[str, WeightFile]:
    folder, repo, revision = None, "", None
    if spec.model.startswith("local-dir:"):
        folder = home / spec.model.removeprefix("local-dir:")
    elif spec.model.startswith("hf-hub:"):
        repo, _, pinned = spec.model.removeprefix("hf-hub:").partition("@")
        revision = pinned or None
    else:
        repo = hub_repository(spec)
    if repo and (supplied := store.supplied_path(Published(OPEN_CLIP_CONFIG, repo))):
        folder = supplied.parent

    def of_model(name: str, optional: bool = True) -> WeightFile | None:
        if folder is None:
            return store.find(Published(name, repo, revision, optional=optional, unique_name=False))
        path = folder / name
        return WeightFile.checked(f"{repo or folder.name}/{name}", path, revision) if path.is_file() else None

    config = of_model(OPEN_CLIP_CONFIG, optional=False)
    weights = config and (of_model(_OPEN_CLIP_WEIGHTS[0]) or of_model(_OPEN_CLIP_WEIGHTS[1], optional=False))
    if not (config and weights):
        raise ChallengeError(
            f"The folder of {spec.model} needs {OPEN_CLIP_CONFIG} and {' or '.join(_OPEN_CLIP_WEIGHTS)}."
        )
    files = {"config": config, "weights": weights}
    with settings_file(config.label):
        parsed = exports.config_in(config)
    try:
        text = dict(parsed["model_cfg"]["text_cfg"])
    except (KeyError, TypeError, ValueError):
        raise ChallengeError(f"{config.label} has no model_cfg with a text_cfg.") from None

    if text.get("tokenizer_type") == "tiktoken":
        raise ChallengeError(f"{spec.model} uses a tiktoken tokenizer, which is not supported. Choose another model.")

    # A text tower from transformers is described in another repository, which loading must not have to reach.
    if name := text.get("hf_model_name"):
        files["text/config.json"] = store.get(Published("config.json", name, unique_name=False))
    if name := text.get("hf_tokenizer_name"):
        tokenizer = {part: file for part in _TOKENIZER_FILES if (file := of_model(part))}
        elsewhere = (Published(part, name, optional=True, unique_name=False) for part in _TOKENIZER_FILES)
        tokenizer = tokenizer or {part.name: file for part in elsewhere if (file := store.find(part))}
        if not set(tokenizer) - {"tokenizer_config.json", "special_tokens_map.json"}:
            raise ChallengeError(f"The tokenizer files of {spec.model} are missing; put them beside its weights.")
        files |= {f"text/{part}": file for part, file in tokenizer.items()}
    return files


def built_in_name(spec: ClipSpec) -> str:
    """Empty unless `model` is one of open_clip's built-in names."""
    is_built_in = spec.model.lower() != CT_CLIP and not spec.model.startswith(("local-dir:", "hf-hub:"))
    return f"{spec.model} {spec.pretrained}" if is_built_in else ""


def hub_repository(spec: ClipSpec) -> str:
    """Where the weights of a built-in name lie."""
    if not exports.has_ct_extra():
        if repo := exports.index().repositories.get(built_in_name(spec)):
            return repo
        raise MissingExtraError("ct", f"The CLIP model {spec.model}")
    from open_clip import get_pretrained_cfg

    repo = str(get_pretrained_cfg(spec.model, spec.pretrained or "").get("hf_hub", "")).strip("/")
    if repo.count("/") != 1:
        raise ChallengeError(
            f"clip.model {spec.model!r} with pretrained {spec.pretrained!r} names no published open_clip weights. "
            "Use hf-hub:ORG/NAME, local-dir:FOLDER, ct-clip, or a built-in name with its `pretrained` tag."
        )
    return repo


def open_network(network: Network, device: str) -> Steps:
    """Exported, on ONNX Runtime, for a CPU; on torch for a GPU; or as a plug-in built it."""
    if network.plugin:
        return {"images": _plugin_step(network, device)}
    if device == "cpu":
        try:
            exports.ensure(network)
        except exports.ExportError as error:
            log.warning("%s It runs on torch, which is slower.", error)
        else:
            return {name: Step(open_part(stages)) for name, stages in exports.stages(network).items()}
    from scanjudge.features.networks.parts import torch_step

    parts = network.backbone.build(network.paths)
    return {name: torch_step(part.whole(), device) for name, part in parts.items()}


def _plugin_step(network: Network, device: str) -> Step:
    assert network.plugin
    what = f"the backbone {network.name} of {network.plugin.name}"
    with on_trial(dict(network.files).values()), blame_plugin(network.plugin.name, f"building {what}"):
        built = network.backbone.build(network.paths)
        step = Step(built)
        if "torch" in sys.modules and isinstance(built, sys.modules["torch"].nn.Module):
            from scanjudge.features.networks.parts import torch_step

            step = torch_step(built, device)
    return Step(_checked(step.run, what), step.on_gpu)


def _checked(run: Callable[[Array], Any], what: str) -> Callable[[Array], Array]:
    """Its errors have no subject, since only the caller knows the case."""
    widths: set[int] = set()

    def checked_run(batch: Array) -> Array:
        with blame_plugin("", what):
            rows = np.array(run(batch), np.float32)
        if rows.ndim != 2 or len(rows) != len(batch) or not rows.size:
            fault = "must return (n, features)"
        elif not np.isfinite(rows).all():
            fault = "returned NaN or infinity"
        elif widths - {rows.shape[1]}:
            fault = "must always return as many features"
        else:
            widths.add(rows.shape[1])
            return rows
        raise PluginError(Finding.general(f"{what} {fault}", f"got {rows.shape} for {batch.shape}"))

    return checked_run
