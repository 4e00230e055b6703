"""Each input of fault_inputs.py gives the right result that its docstring states."""

import numpy as np
import pytest

import fault_inputs
import scanjudge
from scanjudge import ChallengeError, SubmissionError

SAME_DICE = {"Dice_WT": 0.554455, "Dice_TC": 0.25, "Dice_ET": 0.1}
SAME = SAME_DICE | {"HD95_WT": 2.692582}
# Input: its scores, and the words of a notice if one is due.
SCORED = {
    "acdc_header_with_nibabel": (SAME, "1 mm is a placeholder, so distances follow pixdim"),
    "mirrored_qform_with_simpleitk": (SAME, "can be read two ways"),
    "lzw_tiff_of_booleans": ({"Dice": 0.7}, None),
    "healthy_cases_under_skip": ({"Dice": 0, "Dice_lesion": 0}, None),
    "omitted_case_beats_the_penalty": ({"HD95": np.linalg.norm([12, 20, 30]) / 2}, "prediction is missing"),
    "acdc_header_with_simpleitk": (SAME, "placeholder"),
    "sheared_reference_with_simpleitk": (SAME_DICE, "can be read two ways"),
    "slicer_cropped_extent": (SAME, "cropped"),
    "slicer_two_layers": (SAME, None),
    "rgb_grey_png": ({"Dice_WT": 0.7, "Dice_TC": 0.375, "Dice_ET": 0.166667}, None),
    "mhd_references": (SAME, None),
    "fiji_nrrd_in_pixels": (SAME_DICE | {"HD95_WT": 5**0.5}, "distances are in pixels"),
    "tool_suffixes_in_names": (SAME, "by ignoring the end of a name"),
    "zip_in_a_zip": (SAME, None),
    "savetxt_csv": ({"BE": 50.788559, "AUC": 0.94}, "order"),
}
REFUSED = {
    "slicer_segments_renumbered": (SubmissionError, "segment 'edema' has the value 1; the task's is 2"),
    "grey_palette_png": (SubmissionError, "palette's greys disagree with its indices"),
    "binary_csv_class_and_confidence": (SubmissionError, "only 0 and 1"),
    "mgz_among_references": (SubmissionError, "c2: prediction is missing"),
    "instance_ids_as_classes": (ChallengeError, "ids of objects.*2d_instance"),
    "masks_once_saved_as_jpeg": (ChallengeError, "stray grey values, as JPEG"),
}


def written(name, folder):
    getattr(fault_inputs, name)(folder)
    return folder / "in", folder / "gt"


def test_no_input_is_left_out():
    assert {make.__name__ for make in fault_inputs.INPUTS} == {*SCORED, *REFUSED, "case_folders_as_references"}


@pytest.mark.parametrize("name", SCORED)
def test_scored(name, tmp_path):
    (scores, notice), result = SCORED[name], scanjudge.evaluate(*written(name, tmp_path))
    assert {key: result.scores[key] for key in scores} == pytest.approx(scores, abs=1e-6)
    assert notice is None or any(notice in line for line in result.notices)


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name, tmp_path):
    error, message = REFUSED[name]
    with pytest.raises(error, match=message):
        scanjudge.evaluate(*written(name, tmp_path))


def test_case_folders_as_references(tmp_path):
    submission, truth = written("case_folders_as_references", tmp_path)
    scanjudge.init(truth)
    (truth / "eval_spec.yaml").write_text(fault_inputs.SPEC)
    result = scanjudge.evaluate(submission, truth)
    assert [list(task["per_case"]) for task in result.details["tasks"].values()] == [["c1", "c2"]]
    assert {key: result.scores[key] for key in SAME} == pytest.approx(SAME, abs=1e-6)
