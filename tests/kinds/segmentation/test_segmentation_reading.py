"""What a case's reader makes of an ignore label, a region of interest and a probability map."""

import numpy as np
import pytest

from scanjudge.contract.rules import Expected
from scanjudge.contract.task import PREDICTION, Case
from scanjudge.core.errors import GroundTruthError, SubmissionError
from scanjudge.io.images import read_header
from scanjudge.io.placement import ReferenceGrid
from scanjudge.io.source import Source
from scanjudge.kinds.segmentation.loading import inputs
from scanjudge.kinds.segmentation.measure import case_maps
from scanjudge.kinds.segmentation.spec import SegmentationSpec
from scanjudge.metrics.geometry import runs
from scanjudge.metrics.pair import Pair, Unscored
from support import save, toy_pair


@pytest.fixture(params=["runs", "noise"])
def read(request, tmp_path, monkeypatch):
    if request.param == "noise":
        monkeypatch.setattr(runs, "_most_runs", lambda voxels: 3)

    def read(reference, prediction, roi=None, labels=(0, 1, 2, 3), **settings):
        arrays = {"reference": reference, PREDICTION: prediction, "roi": roi}
        files = {role: (Source.of(save(tmp_path / f"{role}.nii", a)),) for role, a in arrays.items() if a is not None}
        spec = SegmentationSpec(roi=roi is not None, **settings)
        expected = Expected("case", grid=ReferenceGrid.of(read_header(files["reference"][0])))
        case = Case(inputs(spec, labels and {label: str(label) for label in labels}), files, expected)
        maps = case_maps(case, spec)
        read.digests.append(case.digest())
        return maps

    read.digests = []
    return read


def test_unscored_voxels_are_background_on_both_sides(read):
    reference, prediction = toy_pair()
    roi = np.zeros_like(reference)
    roi[:, :9] = 7
    reference[5:8], prediction[5, :4] = 255, 255
    scored = (reference != 255) & (roi > 0)
    pair = Pair(read(reference, prediction, roi, ignore_label=255), "whole", [1, 2, 3])
    assert (pair.reference_labels == reference * scored).all()
    assert (pair.prediction_labels == prediction * scored).all()
    assert (pair.overlap.shared, pair.scored_voxels) == (
        (scored & (reference > 0) & (prediction > 0)).sum(),
        scored.sum(),
    )
    dropped = (np.isin(side[~scored], [1, 2, 3]).sum() for side in (reference, prediction))
    assert pair.maps.unscored == Unscored((~scored).sum(), *dropped)


def test_the_digest_follows_labels_and_what_is_scored_but_not_the_type(read):
    reference, prediction = toy_pair()
    roi = np.ones_like(reference)
    jitter = np.random.default_rng(0).uniform(0, 1e-4, reference.shape)
    read(reference, prediction)
    read(reference + jitter, prediction, roi, ignore_label=255)
    plain, of_floats = read.digests
    assert plain.startswith(f"{np.count_nonzero(reference)} voxels")
    assert of_floats == plain
    roi[0, 0, 0] = 0
    read(reference, prediction, roi)
    read(np.roll(reference, 1), prediction)
    read(reference % 3, prediction)
    assert len(set(read.digests)) == 4


def test_an_empty_region_of_interest_and_a_predicted_ignore_label(read):
    reference, prediction = toy_pair()
    with pytest.raises(GroundTruthError, match="region of interest is empty"):
        read(reference, prediction, np.zeros_like(reference))
    prediction[0, 0, 0] = 255
    assert read(reference, prediction, ignore_label=255).array(1)[0, 0, 0] == 0
    assert read(reference, prediction, labels=None, ignore_label=255).array(1)[0, 0, 0] == 255  # an instance's id


def test_probabilities_are_cut_at_the_threshold(read):
    reference = (toy_pair()[0] > 0) * np.uint8(2)
    chances = np.random.default_rng(0).random(reference.shape, np.float32)
    chances[0, 0, :3] = 0.7, 1.0005, -0.0005
    found = read(reference, chances, labels=(0, 2), threshold=0.7).array(1)
    assert (found == 2 * (chances >= np.float32(0.7))).all()
    assert (read(reference, reference, labels=(0, 2), threshold=0.7).array(1) == reference).all()
    with pytest.raises(SubmissionError, match="probabilities, which lie from 0 to 1"):
        read(reference, chances * 4 - 2, labels=(0, 2), threshold=0.7)
    with pytest.raises(GroundTruthError, match="not whole labels"):
        read(chances, chances, labels=(0, 2), threshold=0.7)
    chances[-1, -1, -1] = np.nan
    with pytest.raises(SubmissionError, match="NaN"):
        read(reference, chances, labels=(0, 2), threshold=0.7)
