"""SegmentationMetrics gives the command's numbers, whatever form the batches have."""

import pickle
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.data import DataLoader, Dataset, MetaTensor, decollate_batch, list_data_collate
from monai.transforms import (
    AsDiscrete,
    Compose,
    LoadImage,
    LoadImaged,
    Orientation,
    Spacing,
    SpatialCrop,
    SqueezeDim,
    Transposed,
)

import scanjudge
from scanjudge import SegmentationMetrics, metrics
from scanjudge.kinds.segmentation.metrics import METRICS
from scanjudge.metrics.geometry.runs import Runs
from scanjudge.tensors.encoding import Stretches
from support import GLIOMA, SHARED, TOY_AFFINE, TOY_SPACING, golden, needs_real_data, save, toy_pair, write_task

LABELS, REGIONS = GLIOMA["label_space"], GLIOMA["eval_regions"]
GOLDEN = golden("segmentation")["cases"]
NAMES = ["a", "b", "c"]


def toy_batch():
    """As (3, 1, x, y, z). The second prediction lacks a label, and both sides of the third do."""
    reference, prediction = toy_pair()
    references = [reference, reference[::-1], np.where(reference == 1, 0, reference)]
    predictions = [prediction, np.where(prediction == 3, 2, prediction)[::-1], np.where(prediction == 1, 0, prediction)]
    return np.stack(references)[:, None], np.stack(predictions)[:, None]


def channels(labels, *sets):
    return np.concatenate([np.isin(labels, chosen) for chosen in sets], axis=1)


def scored(reference, prediction, labels=LABELS, spacing_mm=TOY_SPACING, cases=NAMES, roi=None, **settings):
    scorer = SegmentationMetrics(labels, **settings)
    scorer.update(reference=reference, prediction=prediction, spacing_mm=spacing_mm, cases=cases, roi=roi)
    return scorer.compute()


def from_files(folder, references, predictions, task=None, affine=TOY_AFFINE, **spec):
    for name, (reference,), (prediction,) in zip(NAMES, references, predictions, strict=True):
        save(folder / f"truth/{name}.nii", reference, affine)
        save(folder / f"input/{name}.nii", prediction, affine)
    write_task(folder / "truth", "segmentation", {"id": "segmentation", **(task or {})}, **spec)
    return scanjudge.evaluate(folder / "input", folder / "truth", workers=1)


def assert_same(ours, theirs):
    assert ours.metrics == theirs.metrics
    assert ours.scores == theirs.scores
    (mine,), (other,) = ours.tasks.values(), theirs.tasks.values()
    assert mine.cases.values == other.cases.values
    assert mine.metrics == other.metrics
    assert mine.provenance.references == other.provenance.references


@pytest.mark.parametrize(
    "settings",
    [
        {"metrics": [metric.name for metric in METRICS], "lesion": {"min_volume_mm3": 1}},
        {"eval_regions": REGIONS, "metrics": ["nsd"], "nsd_tolerance_mm": {"WT": 2, "TC": 1, "ET": 0.5}},
        {"both_empty": "perfect", "surface": "pooled", "penalty_mm": 50, "per_region": {"edema": {"metrics": "iou"}}},
        {"skip_empty_reference": ["dice"], "distance_unit": "voxels", "label_map": {1: 3, 3: 1}},
        {"spread": True, "per_case": True, "weighted_keys": {"Sum": {"weights": {"Dice": 1, "HD95": -0.1}}}},
    ],
)
def test_every_metric_and_setting_scores_as_from_files(settings, tmp_path):
    reference, prediction = toy_batch()
    expected = from_files(tmp_path, reference, prediction, label_space=LABELS, **settings)
    assert_same(scored(reference, prediction, **settings), expected)
    assert_same(scored(channels(reference, 0, 1, 2, 3), channels(prediction, 0, 1, 2, 3), **settings), expected)


def test_a_bundle_instance_maps_and_slices_score_as_from_files(tmp_path):
    reference, prediction = toy_batch()
    expected = from_files(
        tmp_path / "brats",
        reference,
        prediction,
        {"layout": "{case}"},
        extends="brats2024_men_rt",
        label_map={2: 1, 3: 1},
    )
    assert_same(scored(reference, prediction, None, extends="brats2024_men_rt", label_map={2: 1, 3: 1}), expected)
    expected = from_files(tmp_path / "ids", reference, prediction, {"mode": "3d_instance"}, metrics=["pq"])
    assert_same(scored(reference, prediction, None, mode="3d_instance", metrics="pq"), expected)
    for name, place, spacing in (("2d", 5, TOY_SPACING[:2]), ("thick", slice(5, 6), TOY_SPACING)):
        sides, chosen = (reference[..., place], prediction[..., place]), {"metrics": ["hd95", "volume_diff", "cldice"]}
        expected = from_files(tmp_path / name, *sides, label_space=LABELS, **chosen)
        assert_same(scored(*sides, spacing_mm=spacing, **chosen), expected)


def test_fewer_metrics_than_a_bundles_ranking_needs():
    reference, prediction = toy_batch()
    result = scored(reference[:1], prediction[:1], None, cases=None, extends="kits23", metrics=["dice"])
    assert result.scores["Dice_tumor"] == metrics.dice(reference[0, 0] == 2, prediction[0, 0] == 2)


def test_unscored_voxels_and_a_threshold(tmp_path):
    reference, prediction = toy_batch()
    roi = np.ones_like(reference)
    roi[:, :, :8] = 0
    for name, (inside,) in zip(NAMES, roi, strict=True):
        save(tmp_path / f"truth/roi/{name}.nii", inside)
    settings = {"ignore_label": 3, "label_map": {2: 1}, "threshold": 0.7, "roi": True}
    probability = np.where(prediction > 0, 0.8, 0.6).astype(np.float32)
    expected = from_files(tmp_path, reference, probability, label_space={1: "tumour"}, **settings)
    for sides in (reference, probability), (channels(reference, 0, 1, 2, 3), np.hstack([1 - probability, probability])):
        scorer = SegmentationMetrics({1: "tumour"}, spacing_mm=TOY_SPACING, **settings)
        scorer.update(reference=sides[0], prediction=sides[1], cases=NAMES, roi=roi)
        assert_same(scorer.compute(), expected)


FORMS = {
    "int64": lambda labels: torch.from_numpy(labels).long(),
    "big-endian, in the file's order": lambda labels: np.asfortranarray(labels.astype(">i2")),
    "bool": lambda labels: channels(labels, 0, 1, 2, 3),
    "sparse": lambda labels: torch.from_numpy(labels).to_sparse(),
    "float16": lambda labels: channels(labels, 0, 1, 2, 3).astype(np.float16),
    "bfloat16": lambda labels: torch.from_numpy(channels(labels, 0, 1, 2, 3)).bfloat16(),
    "with a gradient": lambda labels: torch.from_numpy(labels).float().requires_grad_(),
    "channels last in memory": lambda labels: torch.eye(4)[torch.from_numpy(labels[:, 0]).long()].movedim(-1, 1),
    "strided": lambda labels: np.repeat(labels[:, :, ::-1], 2, axis=3)[:, :, ::-1, ::2],
    "negative zeros": lambda labels: np.where(labels, labels, np.resize([0.0, -0.0, 0.0], labels.shape)),
    "decollated": lambda labels: decollate_batch(MetaTensor(channels(labels, 0, 1, 2, 3))),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_the_form_of_either_side_changes_nothing(form):
    reference, prediction = toy_batch()
    expected = scored(reference, prediction)
    assert_same(scored(form(reference), prediction), expected)
    assert_same(scored(reference, form(prediction)), expected)
    assert reference.flags.writeable


def test_labels_with_gaps_are_channels_in_order_or_by_value():
    reference, prediction = (np.where(side == 3, 4, side) for side in toy_batch())
    labels = {4: "enhancing", 1: "necrotic_core", 2: "edema"}
    expected = scored(reference, prediction, labels)
    assert expected.scores == pytest.approx(scored(*toy_batch()).scores)
    for values in ((1, 2, 4), (0, 1, 2, 4), range(5)):
        assert_same(scored(channels(reference, *values), channels(prediction, *values), labels), expected)


@pytest.mark.parametrize("declared", [GLIOMA, {"label_space": {1: "WT", 2: "TC", 3: "ET"}}])
def test_overlapping_channels_need_not_nest_in_a_prediction(declared):
    reference, prediction = (channels(side, *REGIONS.values())[:1] for side in toy_batch())
    prediction[0, 2, 18:21, :3, :2] = True
    regions = declared.get("eval_regions")
    scores = scored(
        reference,
        prediction,
        declared["label_space"],
        cases=None,
        eval_regions=regions,
        channels=regions and [*regions],
    ).scores
    for region, *masks in zip(REGIONS, reference[0], prediction[0], strict=True):
        assert scores[f"Dice_{region}"] == metrics.dice(*masks)
        assert scores[f"HD95_{region}"] == pytest.approx(metrics.hd95(*masks, TOY_SPACING), abs=1e-12)


def test_channels_of_regions_are_the_labels_that_they_tell():
    reference, prediction = toy_batch()
    expected = scored(reference, prediction, eval_regions=REGIONS)
    for order in (["WT", "TC", "ET"], ["TC", "WT", "ET"], ["background", "ET", "TC", "WT"], [3, 1, 2], [1, 2, 3, 0]):
        held = [(REGIONS | {"background": 0}).get(key, key) for key in order]
        assert_same(scored(channels(reference, *held), prediction, eval_regions=REGIONS, channels=order), expected)
        assert_same(scored(reference, channels(prediction, *held), eval_regions=REGIONS, channels=order), expected)


@pytest.mark.parametrize("order", [None, ["TC", "WT", "ET"], [1, 2, 3]])
def test_no_prediction_stops_a_training_loop(order):
    reference = toy_batch()[0][:1]
    scorer = SegmentationMetrics(LABELS, eval_regions=REGIONS, channels=order, metrics="dice")
    number = len(order or range(4))
    for switched_on in np.ndindex((2,) * number):
        prediction = np.broadcast_to(np.reshape(switched_on, (1, -1, 1, 1, 1)), (1, number, *reference.shape[2:]))
        scorer.reset()
        scorer.update(reference=reference, prediction=prediction)
        is_on = switched_on[2 if order else 3]
        right = metrics.dice(reference[0, 0] == 3, np.full(reference.shape[2:], bool(is_on)))
        assert scorer.compute().scores["Dice_ET"] == right


def test_a_patch_within_an_organ_a_mask_of_any_label_and_a_negative_ignore_label():
    reference, prediction = toy_batch()
    patch = channels(np.ones_like(reference), 1, 2, 3)
    assert scored(patch, patch).scores["Dice"] == 1
    sides = (reference == 2) * 5, (prediction == 2) * 5
    assert_same(scored(sides[0], prediction == 2, {5: "edema"}), scored(*sides, {5: "edema"}))
    negative = np.where(reference == 3, -100, reference.astype(int))
    ignoring = scored(negative, prediction, label_map={-100: 255}, ignore_label=255)
    assert ignoring.scores == scored(np.where(reference == 3, 9, reference), prediction, ignore_label=9).scores


@pytest.mark.parametrize("shape", [(1, 1), (7, 1), (1, 5, 3), (9, 8, 7), (3, 400, 400), (130, 130, 130)])
@pytest.mark.parametrize("order", "CF")
def test_stretches_give_the_runs_of_the_transposed_array(shape, order):
    channels_ijk = np.random.default_rng(0).integers(0, 3, (2, *shape), np.uint8).copy(order)
    stretches = Stretches.of(channels_ijk)
    assert (stretches.starts is None) == (shape[0] == 130)
    for n, channel in enumerate(channels_ijk):
        values = stretches.values(n, lambda runs: runs)
        assert stretches.runs(Runs(values.shape, None, values)).checksum() == Runs.from_array(channel.T).checksum()


@pytest.mark.parametrize("dtype", ["u1", ">f4"])
def test_many_masks_are_read_at_once_unless_any_value_is_neither_0_nor_1(dtype):
    masks = (np.random.default_rng(0).random((19, 30, 20, 15)) < 0.01).astype(dtype)
    stretches = Stretches.of(masks)
    np.testing.assert_array_equal(stretches.masks(), masks.reshape(19, -1)[:, stretches.places])
    assert len(stretches.places) == 1 + np.diff(masks.reshape(19, -1, order="F")).any(axis=0).sum()
    masks[-1, -1, -1, -1] = 2
    assert Stretches.of(masks).masks() is None


def test_an_untrained_networks_noise():
    rng = np.random.default_rng(0)
    reference, prediction = np.zeros((1, 2, 140, 130, 130), bool), rng.random((1, 2, 140, 130, 130), np.float32) < 0.5
    reference[0, 0, 10:60], reference[0, 1, 40:90] = True, True
    scores = scored(reference, prediction, {1: "a", 2: "b"}, cases=None, metrics="dice").scores
    for name, r, p in zip("ab", reference[0], prediction[0], strict=True):
        assert scores[f"Dice_{name}"] == 2 * (r & p).sum() / (r.sum() + p.sum())


def hd95_by_case(result):
    return [regions["edema"]["hd95"] for regions in result.tasks["segmentation"].cases.values.values()]


def test_each_case_has_its_own_spacing(tmp_path):
    reference, prediction = toy_batch()
    spacing = np.array([TOY_SPACING, (3, 2, 1), (1, 1, 1)])
    expected = [metrics.hd95(r[0] == 2, p[0] == 2, mm) for r, p, mm in zip(reference, prediction, spacing, strict=True)]
    for given in (spacing, spacing.tolist(), torch.from_numpy(spacing)):
        assert hd95_by_case(scored(reference, prediction, spacing_mm=given)) == pytest.approx(expected)
    files = [
        {"label": save(tmp_path / f"{n}.nii", reference[n, 0], np.diag([*spacing[n], 1]))} for n in range(len(spacing))
    ]
    (batch,) = DataLoader(Dataset(files, LoadImaged("label", ensure_channel_first=True)), batch_size=3)
    for loaded in (batch["label"], decollate_batch(batch["label"])):
        assert hd95_by_case(scored(loaded, prediction, spacing_mm=None)) == pytest.approx(expected)
    changes = [
        lambda side: torch.stack(list(side)),
        lambda side: side.permute(0, 1, 4, 3, 2),
        lambda side: side[:, :, 7],
        lambda side: side[:, :, ::2],
    ]
    for change in changes:
        sides = change(batch["label"]), change(torch.from_numpy(prediction))
        with pytest.raises(scanjudge.UsageError, match="no longer tells the spacing"):
            scored(*sides, spacing_mm=None)
        assert_same(scored(*sides, spacing_mm=2), scored(sides[0].as_tensor(), sides[1], spacing_mm=2))
        assert scored(*sides, spacing_mm=None, metrics="dice").scores["Dice"] > 0


def test_monais_transforms_keep_the_spacing(tmp_path):
    load = LoadImage(ensure_channel_first=True)
    sides = [load(save(tmp_path / f"{n}.nii", side)) for n, side in enumerate(toy_pair())]
    for transforms, spacing_mm in [
        ([Orientation("SAL", labels=None)], TOY_SPACING[::-1]),
        ([Spacing((1, 2, 3), mode="nearest"), AsDiscrete(to_onehot=4)], (1, 2, 3)),
        ([SpatialCrop(roi_start=(7, 0, 0), roi_end=(8, 20, 12)), SqueezeDim(1)], TOY_SPACING[1:]),
    ]:
        reference, prediction = (list_data_collate([Compose(transforms)(side)] * 3) for side in sides)
        expected = scored(reference.as_tensor(), prediction.as_tensor(), spacing_mm=spacing_mm)
        assert scored(reference, prediction, spacing_mm=None).scores == pytest.approx(expected.scores)


def test_a_transposed_cube_does_not_keep_its_old_spacing(tmp_path):
    cube = LoadImage(ensure_channel_first=True)(save(tmp_path / "cube.nii", toy_pair()[0][:12, :12, :12]))
    transposed = Transposed("label", (0, 3, 2, 1))({"label": cube})["label"]
    for batch in (list_data_collate([cube] * 3).permute(0, 1, 4, 3, 2), list_data_collate([transposed] * 3)):
        with pytest.raises(scanjudge.UsageError, match="no longer tells the spacing"):
            scored(batch, batch.contiguous(), spacing_mm=None)


def test_merge_says_when_it_drops_another_prediction():
    reference, prediction = toy_batch()
    first, repeat, other = (SegmentationMetrics(LABELS, metrics="dice") for _ in range(3))
    for scorer, predicted in ((first, reference), (repeat, reference), (other, prediction)):
        scorer.update(reference=reference[:1], prediction=predicted[:1], cases="a")
    assert first.merge(repeat).compute().notices == []
    result = repeat.merge(first.merge(other)).compute()
    assert result.scores["Dice"] == 1
    assert "the first was kept, and the others were dropped (a)" in result.notices[0]


def test_without_a_spacing_distances_are_in_pixels_and_say_so():
    reference, prediction = toy_batch()
    result = scored(MetaTensor(reference), prediction, spacing_mm=None)
    assert result.scores == scored(reference, prediction, spacing_mm=1).scores
    assert result.tasks["segmentation"].metrics["hd95"].unit == "pixels"
    assert "a: the reference states no spacing, so distances are in pixels. Set spacing_mm." in result.notices
    assert scored(reference, prediction, spacing_mm=None, metrics="dice").notices == []


@pytest.mark.parametrize("named", [True, False])
def test_the_results_of_several_processes_merge(named):
    reference, prediction = toy_batch()
    settings = {"metrics": ["dice", "pooled_dice", "lesion_f1"], "spacing_mm": TOY_SPACING}
    ranks = [SegmentationMetrics(LABELS, **settings) for _ in range(2)]
    for rank, share in zip(ranks, ([0, 2], [1, 0] if named else [1]), strict=True):  # a sampler pads with the first
        for n in share:
            rank.update(reference=reference[[n]], prediction=prediction[[n]], cases=NAMES[n] if named else None)
    gathered = pickle.loads(pickle.dumps(ranks))
    expected = scored(reference, prediction, **settings).scores
    for rank in (ranks[0], gathered[1]):
        assert rank.merge(*gathered).compute().scores == pytest.approx(expected, abs=1e-15)
    ranks[0].reset()
    ranks[0].update(reference=reference, prediction=reference)
    assert ranks[0].compute().scores["Dice"] == 1


def test_only_a_few_numbers_stay_of_a_case():
    reference, prediction = (side.repeat(4, 2).repeat(4, 3).repeat(4, 4) for side in toy_batch())
    scorer = SegmentationMetrics(LABELS)
    scorer.update(reference=reference, prediction=prediction)
    assert len(pickle.dumps(scorer)) < 2500


def test_results_rank_beside_those_from_files(tmp_path):
    reference, prediction = toy_batch()
    results = {
        "files": from_files(tmp_path, reference, prediction, label_space=LABELS),
        "perfect": scored(channels(reference, 1, 2, 3), reference),
        "empty": scored(reference, 0 * reference),
    }
    assert [entry["name"] for entry in scanjudge.rank(results, "Dice")["entries"]] == ["perfect", "files", "empty"]
    assert results["perfect"].to_pandas().shape[1] == results["files"].to_pandas().shape[1]
    with pytest.raises(scanjudge.ChallengeError, match="ground truth differs"):
        scanjudge.rank(results | {"finer": scored(reference, prediction, spacing_mm=0.5)}, "Dice")


def test_torch_is_not_imported():
    code = (
        "import sys, numpy, scanjudge; scorer = scanjudge.SegmentationMetrics({1: 'a'}); "
        "ones = numpy.ones((1, 1, 4, 4)); scorer.update(reference=ones, prediction=ones); "
        "assert scorer.compute().scores['Dice'] == 1 and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@needs_real_data
@pytest.mark.parametrize("case", GOLDEN)
def test_the_real_pairs_give_the_golden_values(case):
    regions = {name: region["labels"] for name, region in GOLDEN[case]["regions"].items()}
    reference, prediction = (
        np.ascontiguousarray(nib.load(SHARED / "segmentation/real" / case / f"{side}.nii.gz").dataobj)[None, None]
        for side in ("reference", "prediction")
    )
    labels = {int(label): str(label) for label in np.union1d(np.unique(reference), np.unique(prediction))}
    labels |= {label: str(label) for chosen in regions.values() for label in chosen}
    if prediction.size * len(regions) < 2e8:
        prediction = channels(prediction, *regions.values())
    tensors = map(torch.from_numpy, (reference, prediction))
    chosen = {"eval_regions": regions, "metrics": ["dice", "hd95", "hd", "assd", "nsd"]}
    chosen["channels"] = [*regions] if prediction.shape[1] > 1 else None
    result = scored(*tensors, labels, GOLDEN[case]["spacing_mm"], [case], **chosen)
    ours = result.tasks["segmentation"].cases.values[case]
    expected = {name: region["monai"] for name, region in GOLDEN[case]["regions"].items() if region["voxels"]["both"]}
    assert expected
    for name, theirs in expected.items():
        assert ours[name]["dice"] == pytest.approx(theirs["dice"], abs=1e-6)
        assert ours[name]["nsd"] == pytest.approx(theirs["nsd_1mm"], abs=1e-6)
        for distance in ("hd95", "hd", "assd"):
            assert ours[name][distance] == pytest.approx(theirs[distance], abs=1e-4)
