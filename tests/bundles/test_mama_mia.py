"""MAMA-MIA's rules on the cases that its fixture lacks."""

import numpy as np
import pytest

import scanjudge
from support import save


def segmentation_scores(folder, reference, prediction):
    save(folder / "truth/c1.nii.gz", reference.astype(np.uint8))
    save(folder / "input/c1.nii.gz", prediction.astype(np.uint8))
    (folder / "truth/groups.csv").write_text("case,age,menopause,density\nc1,43,peri,a\n")
    return scanjudge.evaluate(folder / "input", folder / "truth", benchmark="mama_mia_segmentation", workers=1).scores


@pytest.mark.parametrize(
    ("marked", "found", "dice", "norm_hd"),
    [
        (slice(0, 4), slice(0, 6), 0.8, 2 / 150),  # the only borders are the slices 3 and 5
        (slice(0, 4), slice(190, 200), 0, 1),
        (slice(0, 4), slice(0), 0, 1),
        (slice(0), slice(0), 0, 0),
    ],
)
def test_slabs(tmp_path, marked, found, dice, norm_hd):
    reference, prediction = np.zeros((2, 200, 3, 4), bool)
    reference[marked] = prediction[found] = True
    scores = segmentation_scores(tmp_path, reference, prediction)
    assert (scores["Dice"], scores["NormHD"], scores["Fairness"]) == pytest.approx((dice, norm_hd, 1))


def test_a_rate_without_cases_is_0_and_fairness_stops_at_0(tmp_path):
    """The young have no negative case, and are all called. The old are all miscalled."""
    rows = {"a": (1, 1, 31), "b": (1, 1, 40), "c": (1, 0, 72), "d": (0, 1, 80)}
    (tmp_path / "truth").mkdir()
    for name, header, line in (
        ("truth/labels.csv", "pcr", "{0}"),
        ("entry.csv", "class", "{1}"),
        ("truth/groups.csv", "age,menopause,density", "{2},,{1}"),
    ):
        lines = [f"{case},{line.format(*row)}\n" for case, row in rows.items()]
        (tmp_path / name).write_text("".join([f"case,{header}\n", *lines]))
    scores = scanjudge.evaluate(tmp_path / "entry.csv", tmp_path / "truth", benchmark="mama_mia_response").scores
    assert (scores["TPRRange_age"], scores["FPRRange_age"], scores["Fairness"]) == (1, 1, 0)
    assert scores["Score"] == pytest.approx(1 / 6)
