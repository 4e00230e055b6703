"""Each network by name: the module that runs it and the files that it needs. Imports no torch."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from scanjudge.core.errors import ChallengeError
from scanjudge.core.schema import settings_file
from scanjudge.features.weights import Published, WeightFile, WeightStore
from scanjudge.io.text import parse_json
from scanjudge.tasks.ct_generation.spec import CT_CLIP, ClipSpec, CtSpec


@dataclass(frozen=True)
class Backbone:
    """`module` lies in `networks`, and its `load` gets the paths of `files` under the same names."""

    module: str
    files: tuple[tuple[str, WeightFile], ...]


def _timm(repo: str, revision: str, sha256: str) -> dict[str, Published]:
    return {"weights": Published("model.safetensors", repo, revision, sha256=sha256, unique_name=False)}


def _download(url: str) -> dict[str, Published]:
    name = url.rpartition("/")[2]
    return {"weights": Published(name, url=url, sha256=name.removesuffix(".pth").rpartition("-")[2])}


CATALOGUE: dict[str, dict[str, Published]] = {
    "ctnet_imagenet": _timm(
        "timm/resnet18.a1_in1k",
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    "resnet50": _timm(
        "timm/resnet50.a1_in1k",
        "767268603ca0cb0bfe326fa87277f19c419566ef",
        "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    ),
    "inception": _download(
        "https://github.com/mseitzer/pytorch-fid/releases/download/fid_weights/pt_inception-2015-12-05-6726825d.pth"
    ),
    "squeezenet1_1": _download("https://download.pytorch.org/models/squeezenet1_1-b8a52dc0.pth"),
    "ctnet": {
        "weights": Published(
            "CTNet28_ctclip_whole_data_18classes", advice="No public copy is known; ask the VLM3D organisers."
        )
    },
    "radimagenet_resnet50": {
        "weights": Published(
            "RadImageNet-ResNet50_notop.pth", advice="github.com/Warvito/radimagenet-models links to it."
        )
    },
    "ct_clip": {
        "weights": Published("CT-CLIP_v2.pt", advice="It is in the gated Hugging Face dataset ibrahimhamamci/CT-RATE."),
        "vocabulary": Published("vocab.txt", "microsoft/BiomedVLP-CXR-BERT-specialized"),
    },
}

OPEN_CLIP_CONFIG = "open_clip_config.json"
_OPEN_CLIP_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_TOKENIZER_FILES = (
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.txt", "vocab.json", "merges.txt",
    "spiece.model", "sentencepiece.bpe.model",
)  # fmt: skip


def resolve_backbones(spec: CtSpec, home: Path, store: WeightStore) -> dict[str, Backbone]:
    """Metric -> backbone, with every file present and hashed. `home` anchors a `local-dir:` model."""
    backbones, faults = {}, []
    for metric, name in spec.backbones().items():
        try:
            if metric == "clip" and name.lower() != CT_CLIP:
                backbones[metric] = Backbone("open_clip_model", tuple(_open_clip_files(spec.clip, home, store).items()))
            else:
                module = name.lower().replace("-", "_")
                backbones[metric] = Backbone(
                    module, tuple((n, store.get(file)) for n, file in CATALOGUE[module].items())
                )
        except ChallengeError as error:
            faults.append(str(error))
    if faults:
        raise ChallengeError("\n".join(faults))
    return backbones


def _open_clip_files(spec: ClipSpec, home: Path, store: WeightStore) -> dict[str, WeightFile]:
    folder, repo, revision = None, "", None
    if spec.model.startswith("local-dir:"):
        folder = home / spec.model.removeprefix("local-dir:")
    elif spec.model.startswith("hf-hub:"):
        repo, _, pinned = spec.model.removeprefix("hf-hub:").partition("@")
        revision = pinned or None
    else:
        repo = _hub_repository(spec)
    if repo and (supplied := store.supplied_path(Published(OPEN_CLIP_CONFIG, repo))):
        folder = supplied.parent

    def own(name: str, optional: bool = True) -> WeightFile | None:
        if folder is None:
            return store.find(Published(name, repo, revision, optional=optional, unique_name=False))
        return WeightFile.checked(f"{repo or folder.name}/{name}", folder / name) if (folder / name).is_file() else None

    config = own(OPEN_CLIP_CONFIG, optional=False)
    weights = config and (own(_OPEN_CLIP_WEIGHTS[0]) or own(_OPEN_CLIP_WEIGHTS[1], optional=False))
    if not (config and weights):
        raise ChallengeError(
            f"The folder of {spec.model} needs {OPEN_CLIP_CONFIG} and {' or '.join(_OPEN_CLIP_WEIGHTS)}."
        )
    files = {"config": config, "weights": weights}
    with settings_file(config.label):
        parsed = parse_json(config.path.read_bytes())
    try:
        text = dict(parsed["model_cfg"]["text_cfg"])
    except (KeyError, TypeError, ValueError):
        raise ChallengeError(f"{config.label} has no model_cfg with a text_cfg.") from None

    # A text tower from transformers is described in another repository, which loading must not have to reach.
    if name := text.get("hf_model_name"):
        files["text/config.json"] = store.get(Published("config.json", name, unique_name=False))
    if name := text.get("hf_tokenizer_name"):
        tokenizer = {part: file for part in _TOKENIZER_FILES if (file := own(part))} or {
            part: file
            for part in _TOKENIZER_FILES
            if (file := store.find(Published(part, name, optional=True, unique_name=False)))
        }
        if not set(tokenizer) - {"tokenizer_config.json", "special_tokens_map.json"}:
            raise ChallengeError(f"The tokenizer files of {spec.model} are missing; put them beside its weights.")
        files |= {f"text/{part}": file for part, file in tokenizer.items()}
    return files


def _hub_repository(spec: ClipSpec) -> str:
    from open_clip import get_pretrained_cfg

    repo: str = get_pretrained_cfg(spec.model, spec.pretrained or "").get("hf_hub", "").strip("/")
    if repo.count("/") != 1:
        raise ChallengeError(
            f"clip.model {spec.model!r} with pretrained {spec.pretrained!r} names no published open_clip weights. "
            "Use hf-hub:ORG/NAME, local-dir:FOLDER, ct-clip, or a built-in name with its `pretrained` tag."
        )
    return repo
