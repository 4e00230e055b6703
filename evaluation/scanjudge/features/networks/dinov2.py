"""DINOv2 ViT-S/14 (Oquab et al., 2023): the 384 values of the class token, for a slice resized to 224 x 224."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn
from transformers import Dinov2Config, Dinov2Model
from transformers.utils import logging

from scanjudge.features.networks.checkpoint import IMAGENET_MEAN, IMAGENET_STD, read_tensors, require_fit
from scanjudge.features.networks.parts import Normalise, Part, SmoothResize, image_part


class _ClassToken(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        token: Tensor = self.model(images).pooler_output
        return token


def build(files: Mapping[str, Path]) -> dict[str, Part]:
    path, config = files["weights"], Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14)
    logging.disable_progress_bar()
    # transformers' names for the tensors are no longer the file's, and only this call translates them.
    model, loading = Dinov2Model.from_pretrained(
        None, config=config, state_dict=read_tensors(path), output_loading_info=True, ignore_mismatched_sizes=True
    )
    misshapen = [name for name, *_ in loading["mismatched_keys"]]
    require_fit(path, lacking=loading["missing_keys"], unknown=loading["unexpected_keys"], misshapen=misshapen)
    network = _ClassToken(model.float().eval().requires_grad_(False))
    return {"images": image_part(SmoothResize((224, 224), "bicubic"), Normalise(IMAGENET_MEAN, IMAGENET_STD), network)}
