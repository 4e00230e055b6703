"""Finds the files of an open_clip model, so that loading it reaches for nothing else."""

from __future__ import annotations

from pathlib import Path

from scanjudge.core.errors import ChallengeError
from scanjudge.core.pip_extras import MissingExtraError
from scanjudge.core.schema import settings_file
from scanjudge.features import exports
from scanjudge.features.backbones import CT_CLIP, OPEN_CLIP_CONFIG
from scanjudge.features.settings import ClipSpec
from scanjudge.features.weights import Published, WeightFile, WeightStore

_OPEN_CLIP_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_TOKENIZER_FILES = (
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.txt", "vocab.json", "merges.txt",
    "spiece.model", "sentencepiece.bpe.model",
)  # fmt: skip


def open_clip_files(spec: ClipSpec, home: Path, store: WeightStore) -> dict[str, WeightFile]:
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
        tokenizer = {part: file for part in _TOKENIZER_FILES if (file := of_model(part))} or {
            part: file
            for part in _TOKENIZER_FILES
            if (file := store.find(Published(part, name, optional=True, unique_name=False)))
        }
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
        if repo := exports.remembered_repository(built_in_name(spec)):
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
