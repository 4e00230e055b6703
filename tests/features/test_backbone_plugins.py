"""Backbones that a file outside the package registers."""

import shutil

import numpy as np
import pytest

import scanjudge
from scanjudge import ChallengeError, example
from scanjudge.metrics.feature_sets import frechet_distance
from scanjudge.plugins import register_backbone
from support import SMALL_CT, chests, write_ct_task

PLUGIN = """
import numpy as np
from scanjudge.plugins import register_backbone

@register_backbone("moments", takes="slices", weights={"scale": "scale.npy"})
def moments(paths):
    scale = np.load(paths["scale"])
    return lambda images: scale * np.stack([images.mean(axis=(1, 2, 3)), images.std(axis=(1, 2, 3))], axis=1)

@register_backbone("brightness", takes="volume")
def brightness(paths):
    return lambda volume: volume.mean(axis=(3, 4))[:, 0]

@register_backbone("pooled", takes="slices")
def pooled(paths):
    from torch import nn
    return nn.Sequential(nn.Dropout(), nn.AdaptiveAvgPool2d(2), nn.Flatten())

@register_backbone("broken", takes="slices")
def broken(paths):
    return lambda images: FAULT
"""


@pytest.fixture
def score(tmp_path):
    np.save(tmp_path / "scale.npy", 1.0)

    def run(metric, settings, fault="None", workers=1, **options):
        shutil.rmtree(tmp_path / "truth", ignore_errors=True)
        truth = write_ct_task(tmp_path / "truth", 3, metrics=[metric], **{metric: SMALL_CT[metric] | settings})
        (truth / "mine.py").write_text(PLUGIN.replace("FAULT", fault))
        (truth / "task.yaml").write_text("task: {kind: ct_generation}\nplugins: [mine.py]\n")
        result = scanjudge.evaluate(example.SUBMISSION / "chest", truth, weights=tmp_path, workers=workers, **options)
        return result.scores["FVD_CTNet" if metric == "fvd" else "FID_2p5D_Avg"]

    return run


def test_a_volume_backbone_sees_the_windowed_volume(score):
    sides = [
        [((np.clip(hu, -1000, 200) + 1000) / 1200).mean(axis=(0, 1)) for hu in chests(side, 3).values()]
        for side in ("ground-truth", "submission")
    ]
    found = score("fvd", {"backbone": "brightness", "shape": [36, 48, 48]}, workers=2)
    assert found == pytest.approx(frechet_distance(*map(np.array, sides)), rel=1e-4)


def test_a_volume_backbone_never_gets_a_volume_with_gaps(score):
    with pytest.raises(ChallengeError, match=r"brightness takes a whole volume.*fvd\.max_triplets"):
        score("fvd", {"backbone": "brightness", "shape": [36, 48, 48], "max_triplets": 4})


@pytest.mark.parametrize("metric", ["fid", "fvd"])
def test_a_slice_backbone_gets_its_weights(metric, score, tmp_path):
    first = score(metric, {"backbone": "moments"}, cache=tmp_path / "cache")
    np.save(tmp_path / "scale.npy", 3.0)
    assert first > 0
    assert score(metric, {"backbone": "moments"}, cache=tmp_path / "cache") == pytest.approx(9 * first, rel=1e-4)


def test_a_torch_module_runs_in_evaluation_mode(score):
    assert score("fid", {"backbone": "pooled"}) == score("fid", {"backbone": "pooled"}) > 0


def test_editing_the_file_voids_its_cached_features(score, tmp_path):
    first, second = (
        score("fid", {"backbone": "broken"}, f"{scale} * images.mean(axis=(2, 3))", cache=tmp_path / "cache")
        for scale in (1, 2)
    )
    assert second == pytest.approx(4 * first)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("int('secret')", "raised ValueError"),
        ("images.mean(axis=(2, 3)) * np.nan", "returned NaN"),
        ("images.mean()", r"must return \(n, features\)"),
        ("images[:, 0, 0]", "must always return as many features"),
    ],
)
def test_a_failing_backbone_is_the_challenges_fault(fault, message, score):
    with pytest.raises(ChallengeError, match=f"chest_01.*backbone broken of mine.py {message}") as caught:
        score("fid", {"backbone": "broken", "shape": [32, 24, 16]}, fault)
    assert "secret" not in str(caught.value)


def test_names_are_checked(score):
    with pytest.raises(ChallengeError, match=r"fid\.backbone cannot be 'brightness'. Choose inception, .*moments"):
        score("fid", {"backbone": "brightness"})
    with pytest.raises(ValueError, match="is built in"):
        register_backbone("inception", takes="slices")
