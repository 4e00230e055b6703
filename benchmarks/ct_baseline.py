"""A plain rendering of the official VLM3D 2026 steps, as the peer of `benchmarks.ct`.

It reads the volume again for each metric, runs both sides, resamples whole volumes with torch, keeps batch
norms, sends every FID slice through torchvision's SqueezeNet in batches of 32, and takes a general matrix
root. It is kinder than the official code in three ways: networks are loaded once and outside the timing,
no converted copies are written, and CT-CLIP is scanjudge's own implementation, on torch.
"""

from __future__ import annotations

import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from scipy import linalg
from torch.nn import functional
from torchvision.models import squeezenet1_1

from benchmarks.measure import print_table
from scanjudge.core.types import Record
from scanjudge.features.embedding import ct_clip_latent
from scanjudge.features.networks import ct_clip, encoders
from scanjudge.features.networks.checkpoint import read_tensors
from scanjudge.features.networks.parts import torch_step
from scanjudge.features.preprocess import PLANES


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
        self.ctnet, self.squeezenet = encoders.CtNet().eval(), squeezenet1_1().eval()
        self.ctnet.load_state_dict(
            read_tensors(weights / "CTNet28_ctclip_whole_data_18classes", "params"), strict=False
        )
        self.squeezenet.load_state_dict(read_tensors(weights / "squeezenet1_1-b8a52dc0.pth"))
        parts = ct_clip.build({"weights": weights / "CT-CLIP_v2.pt"})
        self.tower = {name: torch_step(part.whole(), "cpu") for name, part in parts.items()}

    @torch.no_grad()
    def fvd(self, path: Path) -> torch.Tensor:
        volume = (resized(read_zxy(path)[0], [402, 420, 420]).clamp(-1000, 200) + 1000) / 1200 - 0.449
        maps = self.ctnet.features(volume.reshape(134, 3, 420, 420))
        return self.ctnet.classifier(self.ctnet.reducingconvs(maps[None]).flatten())

    @torch.no_grad()
    def clip(self, path: Path) -> torch.Tensor:
        volume, (sx, sy, sz) = read_zxy(path)
        size = [round(n * factor) for n, factor in zip(volume.shape, (sz / 1.5, sy / 0.75, sx / 0.75), strict=True)]
        voxels = padded(resized(volume, size), [240, 480, 480], -1) / 1000
        return torch.from_numpy(ct_clip_latent(voxels.numpy(), self.tower))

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


def print_baseline(folder: Path, ours: Record, ours_s: float) -> None:
    """`ours` is scanjudge's record of the prediction: the two must have computed the same thing."""
    baseline, seconds, features = Baseline(folder / "weights"), {}, {}
    for metric in ("fvd", "clip", "fid"):
        start = time.process_time()
        features[metric] = [getattr(baseline, metric)(folder / f"{side}.mha") for side in ("prediction", "reference")]
        seconds[metric] = time.process_time() - start
    start = time.process_time()
    for planes in zip(*features["fid"], strict=True):
        general_root_distance(*planes)
    seconds["roots, shared by 100 cases"] = (time.process_time() - start) / 100

    pairs = [(ours[metric], features[metric][0].numpy()) for metric in ("fvd", "clip")]
    pairs += [(ours[plane], rows) for plane, rows in zip(PLANES, features["fid"][0], strict=True)]
    gaps = [float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in pairs]
    print("Relative gaps to the baseline's features (FVD, CLIP, FID planes):", " ".join(f"{gap:.0e}" for gap in gaps))
    total = sum(seconds.values())
    row = *(f"{value:.1f}" for value in seconds.values()), f"{total:.0f}", f"{ours_s:.0f}", f"{total / ours_s:.1f}x"
    print_table((*(f"Baseline {name}" for name in seconds), "Baseline, CPU s a case", "scanjudge", "Ratio"), [row])
