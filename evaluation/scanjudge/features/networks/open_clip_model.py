"""Any open_clip model, built from local files. A volume is the mean of its axial slices' unit embeddings.

`open_clip.create_model` is not used: without weights it only warns and runs random ones, and for a text
tower from transformers it reaches for the network.
"""

import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.tokenizer import HFTokenizer, SimpleTokenizer
from torch import nn
from torch.nn import functional

from scanjudge.core.errors import ChallengeError, printable, raise_if_machine_fault
from scanjudge.core.types import Array
from scanjudge.features.networks.checkpoint import fill, read_tensors
from scanjudge.features.networks.parts import Applied, Normalise, Part, image_part, open_device, smooth_resize


def pixels(model: Any, preprocess: Mapping[str, Any]) -> nn.Module:
    """From grey pictures in [0, 1] to the model's input, as its `preprocess_cfg` says."""
    mode = "bilinear" if preprocess.get("interpolation") == "bilinear" else "bicubic"
    mean = preprocess.get("mean", open_clip.OPENAI_DATASET_MEAN)
    std = preprocess.get("std", open_clip.OPENAI_DATASET_STD)
    return nn.Sequential(smooth_resize(model.visual.image_size, mode), Normalise(mean, std))


def _tokenizer(text: Mapping[str, Any], folder: str) -> Any:
    """As `open_clip.get_tokenizer` chooses it. Like that, this never lets a repository's code run."""
    options = {"context_length": text.get("context_length", 77), **(text.get("tokenizer_kwargs") or {})}
    if not text.get("hf_tokenizer_name"):
        return SimpleTokenizer(**options)
    return HFTokenizer(folder, **options | {"tokenizer_mode": text.get("tokenizer_mode"), "trust_remote_code": False})


def _architecture(config: dict[str, Any], text_folder: str) -> Any:
    text, vision = dict(config["text_cfg"]), dict(config["vision_cfg"])
    if vision.get("timm_model_name"):
        vision["timm_model_pretrained"] = False
    if text.get("hf_model_name"):
        text |= {"hf_model_name": text_folder, "hf_model_pretrained": False}
    arguments = config | {"text_cfg": text, "vision_cfg": vision}
    custom_text = arguments.pop("custom_text", False) or text.get("hf_model_name")
    kind = open_clip.CoCa if "multimodal_cfg" in config else open_clip.CustomTextCLIP if custom_text else open_clip.CLIP
    return kind(**arguments)


def _load(files: Mapping[str, Path]) -> tuple[Any, Any, dict[str, Any]]:
    """The model, its tokenizer and its `preprocess_cfg`."""
    config = json.loads(files["config"].read_bytes())
    with tempfile.TemporaryDirectory() as text_folder:  # holds data only, so no repository's code can run
        for name, path in files.items():
            if name.startswith("text/"):
                shutil.copyfile(path, Path(text_folder, name.removeprefix("text/")))
        try:
            model = _architecture(config["model_cfg"], text_folder)
            tokenizer = _tokenizer(config["model_cfg"]["text_cfg"], text_folder)
        except (KeyError, TypeError, ValueError, RuntimeError, OSError) as error:
            raise_if_machine_fault(error)
            raise ChallengeError(
                f"The open_clip model cannot be built from its files: {printable(str(error))}"
            ) from None
    return fill(model, read_tensors(files["weights"]), files["weights"]), tokenizer, config.get("preprocess_cfg", {})


def build(files: Mapping[str, Path]) -> dict[str, Part]:
    model, _, preprocess = _load(files)
    tower = Applied(lambda images: functional.normalize(model.encode_image(images), dim=-1), model)
    return {"images": image_part(pixels(model, preprocess), tower)}


@torch.inference_mode()
def embed_texts(files: Mapping[str, Path], device: str, texts: Sequence[str]) -> tuple[Array, list[bool]]:
    model, tokenizer, _ = _load(files)
    model.to(open_device(device))
    vectors = [model.encode_text(tokenizer([text]).to(device))[0] for text in texts]
    cut = [len(tokenizer.encode(text, add_special_tokens=True)) > tokenizer.context_length for text in texts]
    return torch.stack(vectors).cpu().numpy(), cut
