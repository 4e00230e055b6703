"""Any open_clip model, built from local files. A volume is the mean of its axial slices' unit embeddings.

`open_clip.create_model` is not used: without weights it only warns and runs random ones, and for a text
tower from transformers it reaches for the network.
"""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.tokenizer import HFTokenizer, SimpleTokenizer
from torch import Tensor
from torch.nn import functional

from scanjudge.core.errors import ChallengeError, printable
from scanjudge.features.networks.batching import run_images
from scanjudge.features.networks.checkpoint import fill, normalised, read_tensors
from scanjudge.features.preprocess import axial_pictures
from scanjudge.features.settings import ClipSpec
from scanjudge.features.volumes import Volume


@dataclass(frozen=True)
class OpenClip:
    model: Any
    tokenizer: Any
    preprocess: dict[str, Any]
    device: torch.device

    def pixels(self, pictures: Tensor) -> Tensor:
        size, mode = self.model.visual.image_size, self.preprocess.get("interpolation", "bicubic")
        resized = functional.interpolate(
            pictures, size, mode="bilinear" if mode == "bilinear" else "bicubic", antialias=True
        )
        mean = tuple(self.preprocess.get("mean", open_clip.OPENAI_DATASET_MEAN))
        return normalised(resized.clamp(0, 1), mean, tuple(self.preprocess.get("std", open_clip.OPENAI_DATASET_STD)))

    def embed_volume(self, volume: Volume, spec: ClipSpec, batch_size: int | None) -> Tensor:
        def encode(pictures: Tensor) -> Tensor:
            return functional.normalize(self.model.encode_image(self.pixels(pictures)), dim=-1)

        return run_images(encode, axial_pictures(volume, spec), self.device, batch_size).mean(dim=0)

    def is_cut(self, text: str) -> bool:
        context = self.tokenizer.context_length
        return bool(len(self.tokenizer.encode(text, add_special_tokens=True)) > context)


def _build(config: dict[str, Any], text_folder: str) -> tuple[Any, Any]:
    text, vision = dict(config["text_cfg"]), dict(config["vision_cfg"])
    if vision.get("timm_model_name"):
        vision["timm_model_pretrained"] = False
    if text.get("hf_model_name"):
        text |= {"hf_model_name": text_folder, "hf_model_pretrained": False}
    options = {"context_length": text.get("context_length", 77), **(text.get("tokenizer_kwargs") or {})}
    tokenizer = HFTokenizer(text_folder, **options) if text.get("hf_tokenizer_name") else SimpleTokenizer(**options)
    arguments = config | {"text_cfg": text, "vision_cfg": vision}
    custom_text = arguments.pop("custom_text", False) or text.get("hf_model_name")
    kind = open_clip.CoCa if "multimodal_cfg" in config else open_clip.CustomTextCLIP if custom_text else open_clip.CLIP
    return kind(**arguments), tokenizer


def load(files: Mapping[str, Path], device: torch.device) -> OpenClip:
    config = json.loads(files["config"].read_bytes())
    with tempfile.TemporaryDirectory() as text_folder:  # holds data only, so no repository's code can run
        for name, path in files.items():
            if name.startswith("text/"):
                shutil.copyfile(path, Path(text_folder, name.removeprefix("text/")))
        try:
            model, tokenizer = _build(config["model_cfg"], text_folder)
        except (KeyError, TypeError, ValueError, RuntimeError, OSError) as error:
            raise ChallengeError(
                f"The open_clip model cannot be built from its files: {printable(str(error))}"
            ) from None
    model = fill(model, read_tensors(files["weights"]), files["weights"]).to(device)
    return OpenClip(model, tokenizer, config.get("preprocess_cfg", {}), device)


@torch.inference_mode()
def embed_texts(files: Mapping[str, Path], device: torch.device, texts: Sequence[str]) -> tuple[Tensor, list[bool]]:
    clip = load(files, device)
    vectors = [clip.model.encode_text(clip.tokenizer([text]).to(device))[0] for text in texts]
    return torch.stack(vectors).cpu(), [clip.is_cut(text) for text in texts]
