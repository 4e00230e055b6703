"""The rules around segmentation's maths: empty regions, failed cases, single slices, binary masks, shared arrays."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import scanjudge
from scanjudge import ChallengeError, metrics
from scanjudge.kinds.segmentation.metrics import METRICS
from scanjudge.metrics.geometry import runs
from scanjudge.metrics.geometry.runs import Runs
from scanjudge.metrics.pair import CaseMaps, Pair
from support import save, write_task

NAMES = [metric.name for metric in METRICS]
TWO_LABELS = {"label_space": {0: "background", 1: "liver", 2: "cyst"}}


def blobs(seed, shape=(18, 16, 12), labels=1, share=0.2):
    rng = np.random.default_rng(seed)
    coarse = [size // 2 for size in shape]
    values = (rng.random(coarse) < share) * rng.integers(1, labels + 1, coarse)
    return np.kron(values, np.ones((2,) * len(shape))).astype(np.uint8)


def box(label=1, first=2, size=6):
    values = np.zeros((18, 16, 12), np.uint8)
    values[first : first + size, 2 : 2 + size, 2 : 2 + size] = label
    return values


def scored(folder, *cases, mode=None, affine=None, **spec):
    truth = write_task(folder / "truth", "segmentation", {"id": "t", "mode": mode} if mode else {"id": "t"}, **spec)
    for n, case in enumerate(cases):
        for place, values in zip((truth, folder / "input"), case, strict=True):
            if values is not None:
                save(place / f"c{n}.nii", values, np.eye(4) if affine is None else affine)
    return scanjudge.evaluate(folder / "input", truth, workers=1).tasks["t"]


@pytest.mark.parametrize(
    "names",
    [
        {"label_space": {1: "1", 2: "2"}},
        {"eval_regions": {"1": [1], "2": [2]}},
        {"label_space": {1: "1", 2: "2", 3: "3"}},
    ],
)
def test_naming_labels_changes_no_key_and_no_score(tmp_path, names):
    cases = (blobs(0, labels=2), blobs(1, labels=2)), (box(), box(first=3)), (box(0), box(0))
    assert (
        scored(tmp_path / "named", *cases, metrics=NAMES, **names).scores
        == scored(tmp_path, *cases, metrics=NAMES).scores
    )


def test_a_label_that_no_reference_holds_has_no_key_but_counts_when_predicted(tmp_path):
    empty = scored(tmp_path / "empty", (box(), box(0)), metrics=["dice"], **TWO_LABELS)
    eager = scored(tmp_path / "eager", (box(), box() + box(2, first=10)), metrics=["dice"], **TWO_LABELS)
    assert empty.scores == {"Dice": 0, "Dice_liver": 0}
    assert eager.scores == {"Dice": 1 / 2, "Dice_liver": 1}


@pytest.mark.parametrize(
    "bundle", ["thoracic_lesion_ct", "liver_lesion_ct", "abdominal_multiorgan_ct", "nucleus_instance_3d"]
)
def test_an_empty_submission_earns_nothing_in_a_general_bundle(tmp_path, bundle):
    assert scored(tmp_path, (box(), box(0)), (box(0), box(0)), extends=bundle).scores["Dice"] == 0


def test_lesions_too_small_to_count_earn_an_empty_submission_nothing(tmp_path):
    spec = {"metrics": ["lesion_dice", "lesion_nsd", "lesion_f1"], "matching": {"min_volume_mm3": 50}}
    assert set(scored(tmp_path, (box(), box(0)), (box(size=2), box(0)), **spec).scores.values()) == {0}
    small_cyst = box() + box(2, first=10, size=2)
    assert set(scored(tmp_path / "region", (small_cyst, box(0)), **spec).scores.values()) == {0}
    with pytest.raises(ChallengeError, match="Every lesion of the references is under min_volume_mm3"):
        scored(tmp_path / "all", (box(size=2), box(0)), **spec)


@pytest.mark.parametrize(
    "spec",
    [{}, {"per_region": {"liver": {"penalty_mm": 1000}}}, {"penalty_mm": 1, "both_empty": "perfect"}],
    ids=["defaults", "one penalty", "perfect"],
)
@pytest.mark.parametrize("labels", [0, 1, 2])
def test_leaving_a_case_out_improves_no_key(tmp_path, spec, labels):
    """The case lies on a small grid, whose worst values are better than what the large case scores."""
    small, spec = (6, 6, 4), {"metrics": NAMES, "on_missing": "worst", **TWO_LABELS, **spec}
    large = blobs(0, labels=2, share=0.9), box(size=1)
    reference = np.minimum(blobs(1, small, 2, 0.6), labels)
    failed = scored(tmp_path / "failed", large, (reference, None), **spec)
    sent = [0 * reference, reference, (reference == 0).astype(np.uint8), 2 - reference, blobs(2, small, 2)]
    for n, prediction in enumerate(sent):
        scores = scored(tmp_path / str(n), large, (reference, prediction), **spec).scores
        assert [key.name for key in failed.keys if key.sign * (failed.scores[key.name] - scores[key.name]) > 1e-9] == []


@pytest.mark.parametrize("bundle", ["brats2024_met", "brats2025_met", "flare22", "hecktor22", "panther", "topcow24"])
def test_leaving_a_case_out_improves_no_key_of_a_bundle(tmp_path, bundle):
    spec, other = {"extends": bundle, "on_missing": "worst"}, (box(), box(first=3))
    for n, reference in enumerate((box(), box(0))):
        failed = scored(tmp_path / f"failed{n}", other, (reference, None), **spec)
        for prediction in (box(0), 1 - box(), blobs(0)):
            scores = scored(tmp_path / "sent", other, (reference, prediction), **spec).scores
            shared = [key for key in failed.keys if key.name in scores]  # TopCoW leaves out absent classes
            assert max(key.sign * (failed.scores[key.name] - scores[key.name]) for key in shared) <= 1e-9


def test_what_is_predicted_in_ignored_voxels_changes_no_metric(tmp_path):
    reference, prediction, ignored = blobs(0, labels=2), blobs(1, labels=2), blobs(2, share=0.4) > 0
    reference[ignored] = 3
    filled = [np.where(ignored, label, prediction).astype(np.uint8) for label in (0, 1, 2)]
    first, *others = (scored(tmp_path, (reference, values), metrics=NAMES, ignore_label=3).scores for values in filled)
    assert others == [first, first]


@pytest.mark.parametrize("mode", [None, "2d", "3d_volumetric"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_single_slice_scores_as_the_2d_image_and_keeps_its_thickness(tmp_path, axis, mode):
    sides = blobs(0, (40, 30), share=0.3), blobs(1, (40, 30), share=0.3)
    flat = scored(tmp_path / "flat", sides, affine=np.diag([0.5, 2, 7, 1]), metrics=NAMES, lesion={"min_volume_mm3": 5})
    affine = np.diag([*np.insert([0.5, 2], axis, 4), 1])
    slices = [np.expand_dims(side, axis) for side in sides]
    thin = scored(tmp_path, slices, mode=mode, affine=affine, metrics=NAMES, lesion={"min_volume_mm3": 4 * 5})
    for metric in METRICS:
        thickness = 4 if metric.unit == "mL" else 1
        assert thin.scores[metric.key] == pytest.approx(thickness * flat.scores[metric.key]), metric.key
    assert thin.provenance.settings["references_read_as"] == ["one slice"]
    assert "references_read_as" not in flat.provenance.settings


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_an_array_with_an_axis_of_length_one_is_a_2d_image(axis):
    sides = blobs(0, (40, 30), share=0.3), blobs(1, (40, 30), share=0.3)
    slices, spacing = [np.expand_dims(side, axis) for side in sides], np.insert([0.5, 2], axis, 4)
    for distance in (metrics.hd, metrics.hd95, metrics.assd, metrics.masd):
        assert distance(*slices, spacing) == distance(*slices, (0.5, 2)) == distance(*sides, (0.5, 2))
    assert metrics.nsd(*slices, spacing, 1) == metrics.nsd(*sides, (0.5, 2), 1)
    assert metrics.cldice(*slices) == metrics.cldice(*sides)
    assert metrics.lesion_scores(*slices, spacing, min_volume_mm3=20) == metrics.lesion_scores(
        *sides, (0.5, 2), min_volume_mm3=5
    )
    assert metrics.volume_ml(slices[0], spacing) == pytest.approx(sides[0].sum() * 4 / 1000)


def test_a_sheared_grid_has_its_true_volume(tmp_path):
    tilted = np.eye(4)
    tilted[1, 2] = 0.5
    assert scored(tmp_path, (box(), box(0)), affine=tilted, metrics=["volume_diff"]).scores[
        "VolumeDiff"
    ] == pytest.approx(0.216)


@pytest.mark.parametrize("value", [1, 128, 255])
def test_a_binary_mask_in_an_instance_task_has_its_pieces_as_objects(tmp_path, value):
    ids, mask = box(5) + box(9, first=10), box(value) + box(value, first=10)
    for case in ((ids, mask), (mask, ids)):
        task = scored(tmp_path, case, mode="3d_instance", metrics=["pq", "lesion_count_diff"])
        assert (task.scores["PQ"], task.scores["LesionCountDiff"]) == (1, 0)
        assert metrics.panoptic_quality(*case, instance_maps=True).tp == 2


def save_pictures(folder):
    for place, first in (("truth", 2), ("input", 4)):
        Image.fromarray(box(first=first)[:, :, 4]).save(folder / place / "picture.png")


@pytest.mark.parametrize("spacing", [1, 0.5, [0.5]])
def test_one_spacing_stands_for_every_axis(tmp_path, spacing):
    (tmp_path / "input").mkdir()
    (tmp_path / "truth").mkdir()
    save_pictures(tmp_path)
    assert scored(tmp_path, metrics=["hd"], spacing_mm=spacing).scores["HD"] == 2 * np.max(spacing)


def test_two_spacings_for_one_reference_are_refused(tmp_path):
    with pytest.raises(ChallengeError, match="spacing_mm contradicts"):
        scored(tmp_path, (box(), box()), spacing_mm=[3, 0.5, 0.5])


@pytest.mark.parametrize("metric", ["hd95", "nsd", "volume_diff"])
def test_millimetres_and_pixels_are_not_averaged(tmp_path, metric):
    case = box()[:, :, 4], box()[:, :, 4]
    scored(tmp_path, case)
    save_pictures(tmp_path)
    assert scored(tmp_path, case, metrics=["dice"]).scores["Dice"] == pytest.approx((1 + 2 / 3) / 2)
    with pytest.raises(ChallengeError, match="mix millimetres and pixels"):
        scored(tmp_path, case, metrics=[metric])


def test_distances_that_would_round_to_zero_are_not_published(tmp_path):
    for place, first in (("truth", 2), ("input", 4)):
        (tmp_path / place).mkdir()
        picture = box(first=first)[:, :, 4]
        tifffile.imwrite(tmp_path / place / "c.tif", picture, imagej=True, resolution=(10, 10), metadata={"unit": "um"})
    places = tmp_path / "input", tmp_path / "truth"
    with pytest.raises(ChallengeError, match=r"voxels of 0\.0001 mm"):
        scanjudge.evaluate(*places, output=tmp_path / "out", workers=1)
    result = scanjudge.evaluate(*places, output=tmp_path / "out", workers=1, settings={"spacing_mm": 0.1})
    assert result.metrics["HD95"] == 0.2


@pytest.mark.parametrize("metric", ["volume_diff", "volume_rmse", "fn_volume"])
def test_volumes_that_would_round_to_zero_are_not_published(tmp_path, metric):
    def published(voxel_mm):
        scored(tmp_path, (box(size=10), box(0)), affine=np.diag([voxel_mm] * 3 + [1]), metrics=[metric])
        return scanjudge.evaluate(tmp_path / "input", tmp_path / "truth", output=tmp_path / "out", workers=1).metrics

    assert set(published(0.25).values()) == {0.0156}
    with pytest.raises(ChallengeError, match=r"regions that average under 0\.01 mL"):
        published(0.02)


def test_large_regions_of_fine_voxels_have_volumes(tmp_path):
    organ = np.ones((30, 30, 30), np.uint8)
    scored(tmp_path, (organ, 0 * organ), affine=np.diag([0.1, 0.1, 0.1, 1]), metrics=["volume_diff"])
    result = scanjudge.evaluate(tmp_path / "input", tmp_path / "truth", output=tmp_path / "out", workers=1)
    assert result.metrics["VolumeDiff"] == 0.027


@pytest.mark.parametrize("both_empty", ["skip", "perfect"])
def test_no_challenge_is_set_up_on_empty_references(tmp_path, both_empty):
    scored(tmp_path, (box(0), box(0)), (box(0), box(0)), both_empty=both_empty, **TWO_LABELS)
    for set_up in (scanjudge.init, scanjudge.prepare):
        with pytest.raises(ChallengeError, match="an empty submission would beat any model"):
            set_up(tmp_path / "truth")


@pytest.mark.parametrize("kind", [None, "segmentation"])
def test_init_names_the_layout_of_masks_beside_their_scans(tmp_path, kind):
    for case in ("c1", "c2"):
        save(tmp_path / f"{case}.nii.gz", np.random.default_rng(0).integers(-1000, 1000, box().shape).astype(np.int16))
        save(tmp_path / f"{case}_seg.nii.gz", box())
    with pytest.raises(ChallengeError, match=r"--layout '\{case\}_seg'"):
        scanjudge.init(tmp_path, kind=kind)
    assert scanjudge.init(tmp_path, kind=kind, layout="{case}_seg").written


def test_init_keeps_the_metrics_of_a_stated_instance_mode(tmp_path):
    before = scored(tmp_path, (box(), box(first=3)), mode="3d_instance").scores
    (tmp_path / "truth/eval_spec.yaml").unlink(missing_ok=True)
    scanjudge.init(tmp_path / "truth")
    assert scanjudge.evaluate(tmp_path / "input", tmp_path / "truth", workers=1).scores == before


@pytest.mark.parametrize("most_runs", [3, 10**6], ids=["noise", "runs"])
@pytest.mark.parametrize("instance_maps", [False, True])
def test_no_array_of_a_pair_can_be_written_to(monkeypatch, instance_maps, most_runs):
    monkeypatch.setattr(runs, "_most_runs", lambda voxels: most_runs)
    sides = Runs.from_array(blobs(0, labels=2)), Runs.from_array(blobs(1, labels=2))
    pair = Pair(CaseMaps("case", sides, (1, 1, 1), instance_maps), "region", (1,))
    images = [pair.reference, pair.prediction, pair.reference_labels, pair.prediction_labels]
    holders = [*pair.objects(), *pair.masks, *pair.maps.runs, *pair.maps.intervals]
    held = [value for holder in holders for value in vars(holder).values() if isinstance(value, np.ndarray)]
    assert not any(array.flags.writeable for array in (*images, *held))
    for image in images:
        with pytest.raises(ValueError, match="WRITEABLE"):
            image.setflags(write=True)
