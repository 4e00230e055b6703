"""What SegmentationMetrics refuses, and that a refused batch leaves no trace."""

import numpy as np
import pytest
import torch
from monai.data import MetaTensor

from scanjudge import SegmentationMetrics, UsageError
from support import GLIOMA, TOY_AFFINE, toy_pair

LABELS, REGIONS = GLIOMA["label_space"], GLIOMA["eval_regions"]
REFERENCE, PREDICTION = (torch.from_numpy(side)[None, None] for side in toy_pair())
LOGITS = torch.randn((1, 4, *REFERENCE.shape[2:]), generator=torch.Generator().manual_seed(0))


def channels(labels, *sets):
    return np.concatenate([np.isin(labels, chosen) for chosen in sets], axis=1)


def three(side):
    return side.repeat(3, 1, 1, 1, 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prediction": LOGITS}, r"prediction of case b: its channels hold other values.*argmax\(1, keepdim=True\)"),
        ({"prediction": LOGITS.softmax(1).bfloat16()}, "its channels hold other values than 0 and 1"),
        ({"prediction": LOGITS[:, :1].sigmoid()}, r"look like probabilities.*sigmoid\(\) > 0.5"),
        ({"prediction": (20 * LOGITS).long()}, "its channels hold other values than 0 and 1"),
        ({"prediction": PREDICTION / PREDICTION}, "it holds NaN"),
        ({"reference": 2 * REFERENCE}, r"reference of case b: it holds labels outside the task \(found 4, 6"),
        ({"prediction": PREDICTION.cfloat()}, "their type is complex64"),
        ({"prediction": LOGITS.argmax(1)}, "the prediction's shape is not the reference's.*keepdim=True"),
        ({"reference": REFERENCE[0], "prediction": PREDICTION[0], "spacing_mm": 1}, r"24 channels.*\[:, None\]"),
        ({"reference": REFERENCE[0, 0]}, r"reference has the shape \(24, 20, 12\)"),
        ({"prediction": [PREDICTION]}, r"prediction has the shape \(1, 1, 24, 20, 12\)"),
        ({"prediction": "case.nii.gz"}, "got str. For files, use `evaluate`"),
        ({"prediction": three(PREDICTION)}, "1 in reference and 3 in prediction"),
        ({"prediction": channels(PREDICTION, 0, 1)}, "it has 2 channels"),
        ({"reference": channels(REFERENCE, 1, 2, 3, 4)}, "channel 0 should be the background"),
        ({"reference": channels(REFERENCE, 1, 2, 3, 3)}, "channel 0 should be the background"),
        ({"reference": channels(REFERENCE, 0, 1, [2, 3])}, "the first could be a background"),
        ({"prediction": channels(PREDICTION, 0, 1, [2, 3])}, r"order is unclear.*channels=\[1, 2, 3\]"),
        ({"prediction": channels(PREDICTION, *REGIONS.values())}, "order is unclear.*eval_regions"),
        ({"reference": channels(REFERENCE, *REGIONS.values())}, "lies within the others.*eval_regions"),
        ({"prediction": PREDICTION.to("meta")}, "holds no values"),
        ({"spacing_mm": (1, 2)}, "one for each of the 3 axes"),
        ({"spacing_mm": (1, 0, np.nan)}, "Give one positive number"),
        ({"spacing_mm": "fine"}, "Give one positive number"),
        ({"spacing_mm": None}, "HD95 would mix millimetres and pixels"),
        ({"reference": MetaTensor(REFERENCE, TOY_AFFINE), "spacing_mm": (2.5, 1, 0.5)}, "2.5x1x0.5 against 0.5x1x2.5"),
        (
            {"reference": MetaTensor(REFERENCE, TOY_AFFINE), "prediction": MetaTensor(PREDICTION, -TOY_AFFINE)},
            "affines differ",
        ),
        ({"cases": ["b", "c"]}, "a name for each of the batch's 1 cases"),
        ({"cases": None}, "Some cases have names and others do not"),
        ({"cases": "a", "prediction": REFERENCE}, "Call `reset` between epochs"),
        ({"roi": REFERENCE}, "go together"),
        (
            {"reference": three(REFERENCE), "prediction": [*PREDICTION, *PREDICTION, *LOGITS], "cases": [1, 2, 3]},
            "prediction of case 3",
        ),
        (
            {
                "reference": three(REFERENCE),
                "prediction": three(PREDICTION),
                "cases": torch.arange(3),
                "spacing_mm": torch.utils.data.default_collate([(0.5, 1, 2.5)] * 3),
            },
            "could each be a case or, from a DataLoader, an axis",
        ),
    ],
)
def test_a_refused_batch_leaves_the_state_as_it_was(changes, message):
    scorer = SegmentationMetrics(LABELS)
    sound = {"reference": REFERENCE, "prediction": PREDICTION, "spacing_mm": (0.5, 1, 2.5)}
    scorer.update(**sound, cases="a")
    before = scorer.compute().details
    with pytest.raises(UsageError, match=message):
        scorer.update(**sound | {"cases": "b"} | changes)
    assert scorer.compute().details == before


@pytest.mark.parametrize(
    ("reference", "prediction", "order", "message"),
    [
        (REFERENCE, channels(PREDICTION, [1, 3], [1, 2, 3], 3), None, "nothing says what each of its 3 channels"),
        (channels(REFERENCE, [1, 3], [1, 2, 3], 3), PREDICTION, [*REGIONS], "should be the regions WT, TC, ET"),
        (channels(REFERENCE, 1, 2, 3), PREDICTION, [*REGIONS], "should be the regions"),
        (REFERENCE, channels(PREDICTION, 0, 1, 2, 3), [*REGIONS], "4 channels, and `channels` lists 3"),
        (channels(REFERENCE, 0, *REGIONS.values()), PREDICTION, None, "could be the labels or the regions"),
    ],
)
def test_channels_that_are_not_the_regions(reference, prediction, order, message):
    scorer = SegmentationMetrics(LABELS, eval_regions=REGIONS, channels=order)
    with pytest.raises(UsageError, match=message):
        scorer.update(reference=reference, prediction=prediction)


def test_a_mode_fixes_the_number_of_axes():
    with pytest.raises(UsageError, match="it is 3D, but the mode is 2d"):
        SegmentationMetrics(LABELS, mode="2d").update(reference=REFERENCE, prediction=PREDICTION)


def test_regions_that_are_numbered_from_zero():
    regions = channels(REFERENCE, *REGIONS.values())
    with pytest.raises(UsageError, match="with 0 for the background only"):
        SegmentationMetrics(dict(enumerate(REGIONS))).update(reference=regions, prediction=regions)


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        (["liver"], {}, "labels must give each label its name"),
        ({0: "background"}, {}, "a label other than 0"),
        ({"background": 0, "liver": 1}, {}, "labels must give each label its name"),
        (LABELS, {"spacing_mm": -1}, "Give one positive number"),
        (None, {}, "a label other than 0"),
        (LABELS, {"metrics": ["hd59"]}, "The choice of settings is invalid.*did you mean 'hd"),
        (LABELS, {"surfaces": "pooled"}, "unknown key 'surfaces'"),
        (LABELS, {"threshold": 0.5}, "exactly one"),
        (LABELS, {"nsd_tolerance_mm": {"edema": 1}}, "one for each region"),
        (LABELS, {"penalty_mm": object()}, "Settings must be numbers"),
        (LABELS, {"ignore_label": -100}, "label_map={-100: 255}, ignore_label=255"),
        (LABELS, {"channels": [1, 2]}, "each of the labels 1, 2, 3"),
        (LABELS, {"channels": [1, 2, 3, 3]}, "in the channels' order"),
        (LABELS, {"channels": ["TC", "WT", 3], "eval_regions": REGIONS}, "each of the names WT, TC, ET"),
        (LABELS, {"penalty_mm": np.inf}, "penalty_mm"),
    ],
)
def test_settings_are_refused_at_once(labels, settings, message):
    with pytest.raises(UsageError, match=message):
        SegmentationMetrics(labels, **settings)


def test_numpys_numbers_are_settings_too():
    labels = {label: f"class {label}" for label in np.unique(REFERENCE)}
    scorer = SegmentationMetrics(labels, metrics=("hd",), penalty_mm=np.float32(7), spacing_mm=np.ones(3))
    scorer.update(reference=REFERENCE, prediction=0 * PREDICTION)
    assert scorer.compute().scores["HD"] == 7


def test_the_sides_are_keywords_and_nothing_has_no_score():
    scorer = SegmentationMetrics(LABELS)
    with pytest.raises(TypeError):
        scorer.update(PREDICTION, REFERENCE)
    with pytest.raises(UsageError, match="no cases"):
        scorer.compute()


def test_what_cannot_be_merged():
    first, second = SegmentationMetrics(LABELS), SegmentationMetrics(LABELS)
    first.update(reference=REFERENCE, prediction=PREDICTION, cases="label.nii.gz")
    second.update(reference=PREDICTION, prediction=PREDICTION, cases="label.nii.gz")
    with pytest.raises(UsageError, match="different references are called label"):
        first.merge(second)
    with pytest.raises(UsageError, match="the same labels, metrics and settings"):
        first.merge(SegmentationMetrics(LABELS, surface="pooled"))


def test_volumes_without_a_channel_axis_are_not_blamed_on_their_spacing():
    volumes = np.ones((2, 6, 5, 4), np.uint8)
    with pytest.raises(UsageError, match="add the channels' axis"):
        SegmentationMetrics({1: "liver"}, spacing_mm=(1, 1, 3)).update(reference=volumes, prediction=volumes)
