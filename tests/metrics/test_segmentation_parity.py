"""The array functions against the values of MONAI, MedPy, surface-distance, BraTS 2023 and panoptica.

Run this file as a script to print the largest errors, as the docs list them.
"""

from collections import defaultdict

import nibabel as nib
import numpy as np
import pytest

from scanjudge import metrics
from support import SHARED, TOY_SPACING, golden, needs_real_data, toy_pair

GOLDEN = golden("segmentation")
TOOLS = {"monai": "directed", "medpy": "pooled", "surface_distance": "area_weighted"}


def comparisons(reference, prediction, spacing, expected):
    """(tool, metric, ours, theirs) for every value that a tool gives as a number."""
    for tool, convention in TOOLS.items() if reference.any() and prediction.any() else ():
        options = {"convention": convention}
        ours = {
            "dice": metrics.dice(reference, prediction),
            "hd95": metrics.hd95(reference, prediction, spacing, **options),
            "hd": metrics.hd(reference, prediction, spacing, **options),
            "assd": metrics.assd(reference, prediction, spacing, **options),
        }
        means = metrics.surface_distances(reference, prediction, spacing, **options).directed_means()
        ours["asd_ref_to_pred"], ours["asd_pred_to_ref"] = means
        ours |= {f"nsd_{mm}mm": metrics.nsd(reference, prediction, spacing, mm, **options) for mm in (1, 2, 3)}
        yield from ((tool, name, ours[name], value) for name, value in expected[tool].items())
    if "brats2023_gli" in expected:
        lesions = metrics.lesion_scores(reference, prediction, spacing)
        ours = vars(lesions) | {"lesion_dice": lesions.dice, "lesion_hd95": lesions.hd95}
        ours["whole_dice"] = metrics.dice(reference, prediction)
        ours["whole_hd95"] = metrics.hd95(reference, prediction, spacing, convention="area_weighted", penalty_mm=374)
        yield from (("brats2023_gli", name, ours[name], value) for name, value in expected["brats2023_gli"].items())
    if "panoptic_iou50" in expected and (reference.any() or prediction.any()):
        ours = vars(metrics.panoptic_quality(reference, prediction))
        yield from (("panoptic_iou50", name, value, expected["panoptic_iou50"][name]) for name, value in ours.items())


def real_comparisons(case):
    reference, prediction = (
        np.asarray(nib.load(SHARED / "segmentation/real" / case / f"{side}.nii.gz").dataobj)
        for side in ("reference", "prediction")
    )
    entry = GOLDEN["cases"][case]
    for region in entry["regions"].values():
        masks = [np.ascontiguousarray(np.isin(side, region["labels"])) for side in (reference, prediction)]
        yield from comparisons(*masks, entry["spacing_mm"], region)


def toy_masks(name):
    reference, prediction = toy_pair()
    if name == "touching_image_edge":
        reference[:], prediction[:] = 0, 0
        reference[0:8, 0:8, 0:4], prediction[0:10, 0:8, 0:5] = 1, 1
    labels = {"base_TC": [1, 3], "base_ET": [3]}.get(name, [1, 2, 3])
    return np.isin(reference, labels), np.isin(prediction, labels)


TOYS = ["base_WT", "base_TC", "base_ET", "touching_image_edge"]


def check(rows):
    rows = list(rows)
    assert rows
    for tool, name, ours, theirs in rows:
        tolerance = (2e-5 if tool == "monai" else 1e-9) * max(1, theirs)  # MONAI rounds to float32
        if tool == "monai" and name in ("dice", "hd95"):
            tolerance = min(tolerance, 1e-6 if name == "dice" else 1e-4)
        assert ours == pytest.approx(theirs, abs=tolerance), (tool, name)


@needs_real_data
@pytest.mark.parametrize("case", GOLDEN["cases"])
def test_real_pairs(case):
    check(real_comparisons(case))


@pytest.mark.parametrize("name", TOYS)
def test_toy_masks(name):
    check(comparisons(*toy_masks(name), TOY_SPACING, GOLDEN["toy"]["masks"][name]))


OBJECT_TOYS = golden("segmentation_objects")["cases"]


def drawn(toy):
    masks = np.zeros((2, *toy["shape"]), bool)
    for mask, side in zip(masks, ("reference", "prediction"), strict=True):
        for box in toy[side]:
            mask[tuple(slice(*ends) for ends in box["box"])] = box["value"]
    return masks


@pytest.mark.parametrize("name", [name for name, toy in OBJECT_TOYS.items() if "brats2023_gli" in toy])
@pytest.mark.parametrize(("track", "growth", "min_volume_mm3"), [("brats2023_gli", 3, 50), ("brats2023_met", 1, 2)])
def test_toy_lesions_against_the_brats_script(name, track, growth, min_volume_mm3):
    toy = OBJECT_TOYS[name]
    ours = metrics.lesion_scores(*drawn(toy), toy["spacing"], growth=growth, min_volume_mm3=min_volume_mm3)
    assert vars(ours) == pytest.approx(toy[track], abs=1e-9)


@pytest.mark.parametrize("name", [name for name, toy in OBJECT_TOYS.items() if "panoptica" in toy])
def test_toy_objects_against_panoptica(name):
    toy = OBJECT_TOYS[name]
    assert vars(metrics.panoptic_quality(*drawn(toy))) == pytest.approx(toy["panoptica"], abs=1e-9)


if __name__ == "__main__":
    rows = [row for case in GOLDEN["cases"] for row in real_comparisons(case)]
    rows += [row for toy in TOYS for row in comparisons(*toy_masks(toy), TOY_SPACING, GOLDEN["toy"]["masks"][toy])]
    errors = defaultdict(list)
    for tool, name, ours, theirs in rows:
        errors[tool, name.split("_")[0] if name[:3] in ("nsd", "asd") else name].append(abs(ours - theirs))
    for (tool, name), values in errors.items():
        print(f"{tool:18} {name:12} {len(values):4} values, largest error {max(values):.1e}")
