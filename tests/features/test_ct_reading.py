"""What a volume means before any network sees it: its intensity scale, and a header that can be read in two ways."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

import scanjudge
from scanjudge import ChallengeError
from scanjudge.core.errors import BadFileError
from scanjudge.core.limits import Limits
from scanjudge.execution.jobs import Runtime
from scanjudge.features.measure import volume_features
from scanjudge.features.volumes import Reading
from scanjudge.io.grid import Grid
from scanjudge.io.source import Source
from scanjudge.kinds.ct_generation.extraction import extraction_for
from scanjudge.kinds.ct_generation.spec import CtSpec
from support import CHEST_AFFINE, SMALL_CT, chests, save, write_ct_task

GRID = Grid.placed((48, 48, 36), 3, CHEST_AFFINE[:3, :3], np.zeros(3))
HU = chests("ground-truth", 1)["chest_01"]
LOADED = {}


def unit_scaled(hu):
    return (np.clip(hu, -1000, 1000).astype(np.float32) + 1000) / 2000


def features(values, **settings):
    spec = CtSpec(**SMALL_CT | settings)
    plan = extraction_for(spec, scanjudge.example.GROUND_TRUTH / "chest").plan(is_reference=True)
    record = volume_features(spec.reading().from_array(values, GRID, is_reference=True), plan, Runtime(), LOADED)
    return {name: record[name] for name in ("fvd", "clip", "XY", "XZ", "YZ")}


def gaps(a, b):
    return [np.linalg.norm(a[name] - b[name]) / np.linalg.norm(a[name]) for name in a]


def test_every_network_sees_the_whole_window_and_nothing_else():
    expected = features(unit_scaled(HU), intensity=[0, 1])
    assert max(gaps(expected, features(HU, intensity=[-1000, 1000]))) < 1e-5
    assert max(gaps(expected, features(np.where(HU < -1000, -3000, HU), intensity=[-1000, 1000]))) < 1e-5
    bright, brighter = (np.where(HU > -200, level, 0.0) for level in (0.8, 1.0))  # both lie above each HU window's top
    assert min(gaps(features(bright, intensity=[0, 1]), features(brighter, intensity=[0, 1]))) > 1e-3


def test_percentiles_remove_a_scanners_scale_and_its_outliers():
    mri = unit_scaled(HU) * 900 + 17
    spiked = mri.copy()
    spiked[np.unravel_index(mri.argmax(), mri.shape)] = 1e6
    low, high = np.percentile(mri, [0.5, 99.5])
    expected = np.clip((mri - low) / (high - low), 0, 1) * 2000 - 1000
    for values in (mri, 7 * mri - 3, spiked):
        assert Reading("percentiles").from_array(values, GRID).hu_ijk == pytest.approx(expected, abs=0.01)
    assert (Reading("percentiles").from_array(np.full(GRID.shape, 5.0), GRID).hu_ijk == -1000).all()


@pytest.mark.parametrize(
    ("reading", "values", "message"),
    [
        (Reading(), unit_scaled(HU), "scaled to .*`intensity: hu`"),
        (Reading(check_hounsfield=False), unit_scaled(HU), "fills only a sliver.*`intensity`"),
        (Reading((0, 4000)), np.pad(unit_scaled(HU)[1:, 1:, 1:], (0, 1)), "fills only a sliver"),
        (Reading((5000, 6000)), HU, "fills only a sliver"),
        (Reading((0, 1)), HU, "holds only a sliver"),
        (Reading("percentiles"), 0 * HU, "same value in every voxel"),
    ],
)
def test_references_that_would_look_blank_are_refused(reading, values, message):
    with pytest.raises(BadFileError, match=message):
        reading.from_array(values, GRID, is_reference=True)


def test_a_prediction_on_another_scale_gets_a_notice():
    assert "holds only a sliver" in Reading((0, 1)).from_array(HU, GRID).notices[0].cause
    assert Reading((0, 1)).from_array(unit_scaled(HU), GRID).notices == ()


def test_one_bright_voxel_does_not_fill_the_window():
    values = unit_scaled(HU)
    values[0, 0, 0] = 1000
    with pytest.raises(BadFileError, match="sliver"):
        Reading(check_hounsfield=False).from_array(values, GRID, is_reference=True)


def test_a_blank_submission_does_not_score_like_a_perfect_one(tmp_path):
    def score(submission, **settings):
        truth = write_ct_task(tmp_path / f"truth{len(list(tmp_path.iterdir()))}", 0, metrics=["fvd"], **settings)
        for case, hu in chests("ground-truth", 3).items():
            save(truth / f"{case}.mha", unit_scaled(hu), CHEST_AFFINE)
        return scanjudge.evaluate(tmp_path / submission, truth, workers=1).scores["FVD_CTNet"]

    for case, hu in chests("submission", 3).items():
        save(tmp_path / "good" / f"{case}.mha", unit_scaled(hu), CHEST_AFFINE)
        save(tmp_path / "blank" / f"{case}.mha", 0 * unit_scaled(hu), CHEST_AFFINE)
    with pytest.raises(ChallengeError, match=r"sliver.*`intensity`"):
        score("blank", check_hounsfield=False)
    assert score("blank", intensity=[0, 1]) > 3 * score("good", intensity=[0, 1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"intensity": [1, 0]}, "low below high"),
        ({"intensity": "mri"}, "give hu, percentiles, or a window"),
        ({"intensity": [0, 1], "fid": {"window_hu": [0, 80]}}, "holds for every network"),
    ],
)
def test_bad_intensity_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        CtSpec(**settings)


@pytest.mark.parametrize("sform_mm", [1.0, 5.0])
def test_the_vlm3d_protocols_take_simpleitks_grid(sform_mm, tmp_path):
    image = nib.Nifti1Image(HU, np.diag([sform_mm] * 3 + [1]))
    image.header.set_zooms((7, 7, 8))
    nib.save(image, tmp_path / "a.nii.gz")
    official, standard = (
        CtSpec(protocol=protocol).reading().from_file(Source.of(tmp_path / "a.nii.gz"), Limits())
        for protocol in ("vlm3d-2026", "standard")
    )
    assert official.grid.spacing_mm == sitk.ReadImage(tmp_path / "a.nii.gz").GetSpacing() == (7, 7, 8)
    assert standard.grid.spacing_mm == ((7, 7, 8) if sform_mm == 1 else (5, 5, 5))
    assert "pixdim and sform disagree" in standard.notices[0].cause
    assert ("follow pixdim" if sform_mm == 1 else "SimpleITK's is used") in official.notices[0].cause
