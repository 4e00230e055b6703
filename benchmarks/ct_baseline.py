"""A plain rendering of the official VLM3D 2026 steps, as the peer of `benchmarks.ct`.

It reads the volume again for each metric, runs both sides, resamples whole volumes with torch, keeps batch
norms, sends every FID slice through torchvision's SqueezeNet in batches of 32, and takes a general matrix
root. It is kinder than the official code in three ways: networks are loaded once and outside the timing,
no converted copies are written, and CT-CLIP is scanjudge's own implementation.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from scipy import linalg
from torch.nn import functional
from torchvision.models import squeezenet1_1

from scanjudge.features.networks import ct_clip, ctnet
from scanjudge.features.networks.checkpoint import read_tensors


def read_zxy(path: Path) -> tuple[torch.Tensor, tuple[float, ...]]:
    image = sitk.ReadImage(path)
    return torch.from_numpy(sitk.GetArrayFromImage(image)).float().transpose(1, 2).clamp(
        -1000, 1000
    ), image.GetSpacing()


def resized(volume: torch.Tensor, size: list[int]) -> torch.Tensor:
    return functional.interpolate(volume[None, None], size, mode="trilinear")[0, 0]


def padded(volume: torch.Tensor, size: list[int], value: float) -> torch.Tensor:
    """The benchmark's volumes are smaller than every target, so nothing is cropped."""
    margins = [
        side
        for n, target in zip(volume.shape[::-1], size[::-1], strict=True)
        for side in ((target - n) // 2, (target - n + 1) // 2)
    ]
    return functional.pad(volume, margins, value=value)


class Baseline:
    def __init__(self, weights: Path) -> None:
        self.ctnet, self.squeezenet = ctnet.CtNet().eval(), squeezenet1_1().eval()
        self.ctnet.load_state_dict(
            read_tensors(weights / "CTNet28_ctclip_whole_data_18classes", "params"), strict=False
        )
        self.squeezenet.load_state_dict(read_tensors(weights / "squeezenet1_1-b8a52dc0.pth"))
        self.tower = ct_clip.load({"weights": weights / "CT-CLIP_v2.pt"}, torch.device("cpu"))

    @torch.no_grad()
    def fvd(self, path: Path) -> torch.Tensor:
        volume = (resized(read_zxy(path)[0], [402, 420, 420]).clamp(-1000, 200) + 1000) / 1200 - 0.449
        maps = self.ctnet.features(volume.reshape(134, 3, 420, 420))
        return self.ctnet.classifier(self.ctnet.reducingconvs(maps[None]).flatten())

    @torch.no_grad()
    def clip(self, path: Path) -> torch.Tensor:
        volume, (sx, sy, sz) = read_zxy(path)
        size = [round(n * factor) for n, factor in zip(volume.shape, (sz / 1.5, sy / 0.75, sx / 0.75), strict=True)]
        tokens = self.tower.patch_tokens(padded(resized(volume, size), [240, 480, 480], -1) / 1000)
        return self.tower.latent(self.tower.codes(self.tower.temporal(self.tower.spatial(tokens))))

    @torch.no_grad()
    def fid(self, path: Path) -> list[np.ndarray]:
        image = sitk.DICOMOrient(sitk.ReadImage(path), "RAS")
        volume = torch.from_numpy(sitk.GetArrayFromImage(image)).double()
        steps = zip(volume.shape, image.GetSpacing()[::-1], strict=True)
        axes = [2 * torch.arange(round((n - 1) * s + 1), dtype=torch.float64) / s / (n - 1) - 1 for n, s in steps]
        grid = torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1], dim=-1)
        volume = functional.grid_sample(volume[None, None], grid[None], padding_mode="border", align_corners=True)[0, 0]
        volume = padded(volume.float().permute(2, 1, 0), [512] * 3, -1000).clamp(-1000, 1000)
        volume = (volume - volume.min()) / (volume.max() - volume.min() + 1e-10)
        mean = torch.tensor([0.406, 0.456, 0.485]).view(1, 3, 1, 1)
        return [
            torch.cat(
                [self.squeezenet(batch.contiguous()[:, None] - mean) for batch in volume.movedim(axis, 0).split(32)]
            ).numpy()
            for axis in (2, 1, 0)
        ]


def general_root_distance(a: np.ndarray, b: np.ndarray) -> float:
    ca, cb = np.cov(a.T), np.cov(b.T)
    root = linalg.sqrtm(ca @ cb)
    if not np.isfinite(root).all():
        root = linalg.sqrtm((ca + 1e-6 * np.eye(len(ca))) @ (cb + 1e-6 * np.eye(len(cb))))
    return float(np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(ca + cb - 2 * root.real))
