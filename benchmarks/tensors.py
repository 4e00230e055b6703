"""Dice and HD95 from one-hot tensors, against MONAI's metric classes on the same tensors.

Each time is that of a validation epoch with one case: reset, one batch, and the scores. The tensors are float32 and
contiguous, as MONAI's transforms leave them.
"""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from monai.metrics import DiceMetric, HausdorffDistanceMetric

import scanjudge
from benchmarks.cases import ORGANS, real_pair
from benchmarks.measure import in_turns, print_table
from support import GLIOMA

REQUIRED, GOAL = 8, 15
FINE_ORGANS = [1, 5, 6, 7, 8, 20, 32, 33, 52, 63, 64, 69, 70]  # in the pair of 512 x 512
Channels = Sequence[Sequence[int]]  # the labels in each channel but the background


def one_hot(labels: np.ndarray, channels: Channels, with_background: bool) -> torch.Tensor:
    masks = [np.isin(labels, chosen) for chosen in channels]
    background = [~np.any(masks, axis=0)] if with_background else []
    return torch.from_numpy(np.array([*background, *masks])).float().contiguous()[None]


def cases() -> Iterator[tuple[str, str, Channels, bool]]:
    yield "glioma, background and 3 labels", "glioma_enhancing", [[1], [2], [3]], True
    yield "glioma, 3 overlapping regions", "glioma_enhancing", list(GLIOMA["eval_regions"].values()), False
    yield "CT 512x512x20, background and 13 organs", "ct_organs_512", [[organ] for organ in FINE_ORGANS], True
    yield "CT at 3 mm, background and 13 organs", "ct_organs_3mm", [[organ] for organ in ORGANS], True


def row(title: str, pair: str, channels: Channels, with_background: bool) -> list[str]:
    arrays, affine = real_pair(pair)
    reference, prediction = (one_hot(array, channels, with_background) for array in arrays)
    spacing_mm = np.linalg.norm(affine[:3, :3], axis=0).tolist()
    labels = {n: str(n) for n in range(1, len(channels) + 1)}
    ours = scanjudge.SegmentationMetrics(labels, spacing_mm=spacing_mm)
    options = {"include_background": not with_background, "reduction": "mean_batch"}
    dice, hd95 = DiceMetric(**options), HausdorffDistanceMetric(percentile=95, **options)

    def with_scanjudge() -> list[list[float]]:
        ours.reset()
        ours.update(reference=reference, prediction=prediction)
        scores = ours.compute().scores
        return [[scores[f"{key}_{name}"] for name in labels.values()] for key in ("Dice", "HD95")]

    def with_monai() -> list[list[float]]:
        dice.reset()
        hd95.reset()
        dice(prediction, reference)
        hd95(prediction, reference, spacing=spacing_mm)
        return [dice.aggregate().tolist(), hd95.aggregate().tolist()]

    np.testing.assert_allclose(with_scanjudge(), with_monai(), atol=1e-4)
    theirs_s, ours_s = in_turns([with_monai, with_scanjudge], rounds=9)
    return [title, f"{theirs_s:.3f}", f"{ours_s:.4f}", f"{theirs_s / ours_s:.1f}x", f"{REQUIRED}x", f"{GOAL}x"]


def main() -> None:
    warnings.simplefilter("ignore")
    print_table(("Case, CPU s", "MONAI", "scanjudge", "Ratio", "Required", "Goal"), (row(*case) for case in cases()))


if __name__ == "__main__":
    main()
