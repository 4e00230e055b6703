"""KID, precision and its kin, and MS-SSIM, against torch-fidelity, prdc and MONAI."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from scanjudge.metrics.diversity import ms_ssim, ms_ssim_diversity
from scanjudge.metrics.feature_sets import Kernels, kid, mean_over_pairs, prdc
from scanjudge.metrics.resize import Miniature, resized
from support import golden

GOLDEN = golden("generators")


def feature_sets(n, m, t, d):
    rng = np.random.default_rng(0)
    real, fake, train = rng.normal(size=(n, d)), 0.9 * rng.normal(size=(m, d)) + 0.2, rng.normal(size=(t, d))
    copies = fake.copy()
    copies[: m // 4] = train[: m // 4] + 0.01 * rng.normal(size=(m // 4, d))
    collapsed = train[np.arange(m) % 4] + 0.01 * rng.normal(size=(m, d))
    return real, {"fake": fake, "copies": copies, "collapsed": collapsed}


@pytest.mark.parametrize("name", ["fake", "copies", "collapsed"])
@pytest.mark.parametrize("sizes", GOLDEN["cases"])
def test_feature_metrics_match_their_golden_values(sizes, name):
    real, generated = feature_sets(**GOLDEN["cases"][sizes]["args"])
    expected = GOLDEN["cases"][sizes][name]
    assert kid(real, generated[name]) == pytest.approx(
        expected.get("kid_full", expected.get("kid_full_unequal")), abs=1e-9
    )
    for k in (3, 5):
        assert prdc(real, generated[name], neighbours=k)._asdict() == pytest.approx(expected[f"prdc_k{k}"], abs=1e-12)


def test_ms_ssim_matches_monai():
    rng = np.random.default_rng(0)
    base = gaussian_filter(rng.normal(size=(112, 116, 120)), 4.0)
    volumes = [base + gaussian_filter(rng.normal(size=base.shape), 2.0) / 4 for _ in range(3)]
    volumes = [(v - v.min()) / (v.max() - v.min()) for v in volumes]
    assert ms_ssim(volumes[0], volumes[2]) == pytest.approx(GOLDEN["volumes"]["ms_ssim"]["0-2"], abs=1e-5)
    assert ms_ssim_diversity(volumes) == pytest.approx(GOLDEN["volumes"]["ms_ssim_mean"], abs=1e-5)


def test_a_ball_does_not_hold_what_lies_on_its_surface():
    # The references' radii are 1, 1 and 2. Only 0.5 is inside any ball; the repeated predictions have radius 0.
    scores = prdc([[0], [1], [3]], [[0.5], [5], [5]], neighbours=1)
    assert scores == pytest.approx((1 / 3, 1, 2 / 3, 2 / 3))
    assert prdc([[0], [1], [3]], [[1], [1], [1]], neighbours=1).recall == 0


def test_a_resample_never_pairs_a_row_with_itself():
    table = np.array([[9.0, 1, 2], [1, 9, 4], [2, 4, 9]])
    assert mean_over_pairs(table) == pytest.approx(7 / 3)
    assert mean_over_pairs(table, np.array([2, 1, 0])) == 1
    real, generated = np.random.default_rng(0).normal(size=(2, 6, 3))
    without_last = np.array([1, 1, 1, 1, 1, 0])
    assert Kernels.of(real, generated).distance(without_last, np.ones(len(generated))) == pytest.approx(
        kid(real[:5], generated)
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kid(np.ones((1, 3)), np.ones((4, 3))), "at least 2 samples, got 1 and 4"),
        (lambda: kid(np.ones((4, 2)), np.ones((4, 3))), "reference has 2 dimensions, prediction 3"),
        (lambda: kid(np.full((4, 3), np.nan), np.ones((4, 3))), "finite"),
        (lambda: prdc(np.ones((5, 3)), np.ones((9, 3))), "fewer than 5 and 9 samples, got 5"),
        (lambda: ms_ssim(np.ones((112, 112, 111)), np.ones((112, 112, 111))), "112 voxels a side"),
        (lambda: ms_ssim(np.full((112,) * 3, -1000), np.ones((112,) * 3)), r"values in \[0, 1\]"),
        (lambda: ms_ssim_diversity([]), "at least two volumes"),
        (lambda: Miniature.of(np.ones((4, 4))), "3D volume"),
    ],
)
def test_unusable_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_resizing_keeps_places_and_does_not_alias():
    ramp = np.broadcast_to(np.arange(40.0)[:, None, None], (40, 6, 5))
    assert resized(ramp, (10, 3, 5))[3:7, 0, 0] == pytest.approx([13.5, 17.5, 21.5, 25.5], abs=1e-3)
    assert resized(ramp, (4, 6, 5), steps=(1, 1, 1))[:, 0, 0].tolist() == [18, 19, 20, 21]
    assert resized(ramp % 2, (13, 6, 5))[2:-2] == pytest.approx(0.5, abs=0.01)
