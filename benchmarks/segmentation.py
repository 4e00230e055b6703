"""Dice and HD95 from .nii.gz files to scores, against four peers that read the same files with SimpleITK.

scanjudge's time is that of a whole `evaluate` call (task files, discovery, every check, the scores) on ten
copies of the case, divided by ten. It and the fastest peer are timed in turns, as a machine's speed drifts.
"""

from __future__ import annotations

import contextlib
import io
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import mikan
import numpy as np
import SimpleITK as sitk
import surface_distance
import torch
from brats_evaluation import config_path, evaluate_single_exam
from monai import metrics as monai_metrics
from panoptica import Metric, Panoptica_Evaluator
from panoptica._functionals import _get_paired_crop

import scanjudge
from benchmarks.cases import Case, glioma, large_ct, speckled_glioma
from benchmarks.measure import cpu_seconds, in_turns, print_table, stay_on_one_core
from scanjudge.io.images import open_image
from scanjudge.io.source import Source

COPIES = 10
Spacing = tuple[float, ...]
Scores = list[tuple[float, float]]  # Dice and HD95 of each region


def read(case: Case) -> tuple[np.ndarray, np.ndarray, Spacing]:
    reference, prediction = sitk.ReadImage(case.reference), sitk.ReadImage(case.prediction)
    return sitk.GetArrayFromImage(reference), sitk.GetArrayFromImage(prediction), reference.GetSpacing()[::-1]


def masks(case: Case) -> Iterator[tuple[np.ndarray, np.ndarray, Spacing]]:
    *arrays, spacing = read(case)
    for first, *others in case.regions.values():
        pair = [array == first for array in arrays]
        for mask, array in zip(pair, arrays, strict=True):
            for label in others:
                mask |= array == label
        yield pair[0], pair[1], spacing


def with_surface_distance(case: Case) -> Scores:
    return [
        (
            surface_distance.compute_dice_coefficient(r, p),
            surface_distance.compute_robust_hausdorff(surface_distance.compute_surface_distances(r, p, spacing), 95),
        )
        for r, p, spacing in masks(case)
    ]


def with_mikan(case: Case) -> Scores:
    if all(len(labels) == 1 for labels in case.regions.values()):
        r, p, spacing = read(case)
        scores = (
            mikan.ArrayEvaluator(r, p, spacing[::-1])
            .labels([*map(min, case.regions.values())])
            .metrics(["dice", "hd95"])
        )
        return [(row["dice"], row["hd95"]) for row in scores.values()]
    return [
        tuple(
            mikan.ArrayEvaluator(r.view(np.uint8), p.view(np.uint8), spacing[::-1]).labels(1).metrics(["dice", "hd95"])
        )
        for r, p, spacing in masks(case)
    ]


def with_panoptica(case: Case) -> Scores:
    scores = []
    for r, p, spacing in masks(case):
        box = _get_paired_crop(p, r)  # as its evaluator does, here without the instance matching around it
        scores.append((Metric.DSC(r[box], p[box]), Metric.HD95(r[box], p[box], voxelspacing=spacing)))
    return scores


def with_monai(case: Case) -> Scores:
    scores = []
    for *pair, spacing in masks(case):
        r, p = (torch.from_numpy(mask)[None, None] for mask in pair)
        hd95 = monai_metrics.compute_hausdorff_distance(p, r, include_background=True, percentile=95, spacing=spacing)
        scores.append((monai_metrics.compute_dice(p, r).item(), hd95.item()))
    return scores


PEERS: dict[str, Callable[[Case], Scores]] = {
    "surface-distance": with_surface_distance,
    "mikan-rs": with_mikan,
    "panoptica": with_panoptica,
    "MONAI": with_monai,
}


def with_scanjudge(case: Case) -> dict[str, float]:
    return scanjudge.evaluate(case.prediction.parent, case.reference.parent, workers=1).scores


def decode_only(case: Case) -> None:
    for path in (case.reference, case.prediction):
        with open_image(Source.of(path)) as image:
            sum(piece.size for piece in image.pieces())


def timed_peer(name: str, case: Case, convention: str) -> float:
    """Also requires that the peer's scores are ours, where it has one of our conventions."""
    theirs: Scores = []
    seconds = cpu_seconds(lambda: theirs.__setitem__(slice(None), PEERS[name](case)))
    if convention:
        case.configure(surface=convention)
        ours = with_scanjudge(case)
        np.testing.assert_allclose([(ours[f"Dice_{r}"], ours[f"HD95_{r}"]) for r in case.regions], theirs, atol=1e-4)
    return seconds


def with_brats_evaluation(case: Case, evaluator: Panoptica_Evaluator) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        result = evaluate_single_exam(str(case.prediction), str(case.reference), "case", evaluator)
    assert "wt" in result, result


def main() -> None:
    warnings.simplefilter("ignore")
    stay_on_one_core()
    conventions = {"surface-distance": "area_weighted", "mikan-rs": "", "panoptica": "pooled", "MONAI": "directed"}
    with tempfile.TemporaryDirectory() as scratch:
        cases = [make(Path(scratch)) for make in (glioma, large_ct, speckled_glioma)]
        main_rows, other_rows = [], []
        for case, required, goal in zip(cases, (15, 12, 4), (25, 40, 8), strict=True):
            peers = {name: timed_peer(name, case, conventions[name]) for name in PEERS}
            case.configure()
            fastest, ten = min(peers, key=peers.__getitem__), case.copies(COPIES, Path(tempfile.mkdtemp(dir=scratch)))
            turns = [partial(PEERS[fastest], case), partial(with_scanjudge, ten), partial(with_scanjudge, case)]
            peers[fastest], together, alone = in_turns(turns, rounds=3 if peers[fastest] > 3 else 21)
            ours, floor = together / COPIES, cpu_seconds(partial(decode_only, case))
            times = [f"{seconds:.3f}" for seconds in peers.values()] + [f"{ours:.4f}", f"{floor:.4f}"]
            ratios = [f"{peers[fastest] / seconds:.1f}x" for seconds in (ours, alone)]
            main_rows.append((case.name, *times, *ratios, f"{required}x", f"{goal}x"))
            case.configure(surface="area_weighted")
            ours, theirs = cpu_seconds(partial(with_scanjudge, case)), peers["surface-distance"]
            other_rows.append(
                (case.name, "area-weighted", f"surface-distance {theirs:.3f}", f"{ours:.4f}", f"{theirs / ours:.1f}x")
            )
        print_table(
            ("Case, CPU s", *PEERS, "scanjudge", "Decoding alone", "Ratio", "In a one-case call", "Required", "Goal"),
            main_rows,
        )

        cases[0].configure(metrics=["dice", "hd95", "lesion_dice", "lesion_hd95", "pq"], surface="area_weighted")
        with contextlib.redirect_stdout(io.StringIO()):
            evaluator = Panoptica_Evaluator.load_from_config(str(config_path("gli")))
        theirs, ours = (
            cpu_seconds(partial(with_brats_evaluation, cases[0], evaluator)),
            cpu_seconds(partial(with_scanjudge, cases[0])),
        )
        other_rows.append(
            (
                cases[0].name,
                "lesion-wise and PQ",
                f"brats-evaluation {theirs:.3f}",
                f"{ours:.4f}",
                f"{theirs / ours:.1f}x",
            )
        )
        print_table(("Case, CPU s", "Path", "Peer", "scanjudge", "Ratio"), other_rows)


if __name__ == "__main__":
    main()
