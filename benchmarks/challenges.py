"""The ISLES and autoPET bundles on the real pairs, from .nii.gz files to scores, against SciPy, cc3d and panoptica.

The peers read with SimpleITK. SciPy and cc3d label the components, and the rest is vectorised NumPy, with no loop
over lesions. scanjudge's time is that of a whole `evaluate` call on all the pairs, with every check on.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cc3d
import nibabel as nib
import numpy as np
import panoptica
import SimpleITK as sitk
from scipy import ndimage

import scanjudge
from benchmarks.cases import real_pair
from benchmarks.measure import in_turns, print_table

# Each pair's label that stands for the lesions, as in the bundles' golden values.
PAIRS = {"glioma_enhancing": 3, "glioma_false_et": 3, "glioma_no_et": 3, "ms_lesions_speckled": 1, "ct_organs_512": 5}
Scores = dict[str, float]
Labeller = Callable[[np.ndarray, int], np.ndarray]


def with_scipy(mask: np.ndarray, connectivity: int) -> np.ndarray:
    return ndimage.label(mask, ndimage.generate_binary_structure(3, 2 if connectivity == 18 else 3))[0]


def with_cc3d(mask: np.ndarray, connectivity: int) -> np.ndarray:
    return cc3d.connected_components(mask, connectivity=connectivity)


def read(folder: Path, case: str) -> tuple[np.ndarray, np.ndarray, float]:
    reference, prediction = (sitk.ReadImage(folder / side / f"{case}.nii.gz") for side in ("truth", "input"))
    return (
        sitk.GetArrayFromImage(reference),
        sitk.GetArrayFromImage(prediction),
        math.prod(reference.GetSpacing()) / 1000,
    )


def one_to_one(pairs: np.ndarray, iou: np.ndarray) -> int:
    taken = []
    for n in sorted(np.flatnonzero(iou >= 0.2), key=lambda n: -iou[n]):
        if all((pairs[:, n] != pairs[:, other]).all() for other in taken):
            taken.append(n)
    return len(taken)


def from_components(label: Labeller, bundle: str, folder: Path, case: str) -> Scores:
    *arrays, voxel_ml = read(folder, case)
    r, p = (array > 0 for array in arrays)
    a, b = (label(mask, 18 if bundle == "autopet" else 26) for mask in (r, p))
    sizes_a, sizes_b, both = np.bincount(a[r])[1:], np.bincount(b[p])[1:], r & p
    pairs, shared = np.unique(np.stack([a[both], b[both]]).astype(int) - 1, axis=1, return_counts=True)
    missed, stray = np.delete(sizes_a, pairs[0]), np.delete(sizes_b, pairs[1])
    total, objects = sizes_a.sum() + sizes_b.sum(), sizes_a.size + sizes_b.size
    scores = {"dice": 2 * shared.sum() / total if total else 1.0}
    if bundle == "autopet":
        found = {"fn_volume": missed.sum() * voxel_ml} | scores if sizes_a.size else {}
        return found | {"fp_volume": stray.sum() * voxel_ml}
    if bundle == "isles22":
        tp = sizes_a.size - missed.size
        f1 = 2 * tp / (2 * tp + missed.size + stray.size) if objects else 1.0
    else:
        iou = shared / (sizes_a[pairs[0]] + sizes_b[pairs[1]] - shared)
        f1 = 2 * one_to_one(pairs, iou) / objects if objects else 1.0
    volume_diff = abs(sizes_a.sum() - sizes_b.sum()) * voxel_ml
    return scores | {"volume_diff": volume_diff, "lesion_count_diff": abs(sizes_a.size - sizes_b.size), "lesion_f1": f1}


def with_panoptica(folder: Path, case: str) -> Scores:
    """ISLES 2024's scores, with no metric beyond them switched on."""
    r, p, voxel_ml = read(folder, case)
    with contextlib.redirect_stdout(io.StringIO()):
        evaluator = panoptica.Panoptica_Evaluator(
            expected_input=panoptica.InputType.SEMANTIC,
            instance_approximator=panoptica.ConnectedComponentsInstanceApproximator(),
            instance_matcher=panoptica.NaiveThresholdMatching(matching_threshold=0.2),
            instance_metrics=[panoptica.Metric.IOU],
            global_metrics=[panoptica.Metric.DSC],
        )
        result = evaluator.evaluate(p, r, result_all=False)["ungrouped"]
    anything = result.tp + result.fp + result.fn
    return {
        "dice": result.global_bin_dsc if anything else 1.0,
        "volume_diff": abs(np.count_nonzero(r) - np.count_nonzero(p)) * voxel_ml,
        "lesion_count_diff": abs(result.fp - result.fn),
        "lesion_f1": result.rq if anything else 1.0,
    }


def write_pairs(folder: Path, copies: int) -> list[str]:
    cases = []
    for name, label in PAIRS.items():
        arrays, affine = real_pair(name)
        cases += [f"{name}-{n}" for n in range(copies)]
        for side, array in zip(("truth", "input"), arrays, strict=True):
            (folder / side).mkdir(exist_ok=True)
            for case in cases[-copies:]:
                nib.save(nib.Nifti1Image((array == label).astype(np.uint8), affine), folder / side / f"{case}.nii.gz")
    return cases


def row(bundle: str, folder: Path, cases: list[str], rounds: int) -> list[object]:
    peers = {"SciPy": partial(from_components, with_scipy, bundle), "cc3d": partial(from_components, with_cc3d, bundle)}
    if bundle == "isles24":
        peers["panoptica"] = with_panoptica
    (folder / "truth/task.yaml").write_text("task: {kind: segmentation}")
    (folder / "truth/eval_spec.yaml").write_text(f"extends: {bundle}")
    ours = partial(scanjudge.evaluate, folder / "input", folder / "truth", workers=1)
    (task,) = ours().details["tasks"].values()
    distinct = [case for case in cases if case.endswith("-0")]
    for name, peer in peers.items():
        for case in distinct:
            for metric, value in peer(folder, case).items():
                found = task["per_case"][case]["lesion"][metric]
                np.testing.assert_allclose(found, value, atol=1e-6, err_msg=f"{name}, {case}, {metric}")
    calls = [lambda peer=peer: [peer(folder, case) for case in distinct] for peer in peers.values()]
    all_cases_s, *peers_s = in_turns([ours, *calls], rounds)
    case_s = all_cases_s / len(cases)
    theirs = [seconds / len(distinct) for seconds in peers_s]
    cells = [f"{seconds:.4f}, {seconds / case_s:.1f}x" for seconds in theirs]
    return [bundle, f"{case_s:.4f}", *cells, *[""] * (3 - len(cells))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--copies", type=int, default=4, help="of each pair, in the evaluate call")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cases = write_pairs(Path(scratch), options.copies)
        rows = (row(bundle, Path(scratch), cases, options.rounds) for bundle in ("isles22", "isles24", "autopet"))
        print_table(("Bundle, CPU s a case", "scanjudge", "SciPy", "cc3d", "panoptica"), rows)


if __name__ == "__main__":
    main()
