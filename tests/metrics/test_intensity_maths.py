"""MAE, MSE, PSNR and SSIM against scikit-image."""

import numpy as np
import pytest
from skimage import metrics as sk

from scanjudge.metrics.intensity import mae, mse, psnr, ssim


@pytest.mark.parametrize("seed", range(24))
def test_scores_match_scikit_image(seed):
    rng = np.random.default_rng(seed)
    window, (low, high) = int(rng.choice([3, 7, 11])), [(-1024, 3000), (0, 1), (20.5, 300)][seed % 3]
    shape = rng.integers(window + seed % 4 // 2 * 3, 20, 2 + seed % 2)
    reference = rng.uniform(1.2 * low - 0.2 * high, 1.2 * high, shape).astype(rng.choice(["f4", "f8", "i2"]))
    prediction = np.asfortranarray(reference + rng.normal(0, (high - low) / 5, shape))
    reference = np.asfortranarray(reference) if seed % 5 < 2 else reference
    roi = rng.random(shape) < 0.7 if seed % 4 > 1 else None
    inside = np.ones(shape, bool) if roi is None else roi

    x, y = reference.astype(float), prediction
    assert mae(reference, prediction, roi=roi) == pytest.approx(np.abs(x - y)[inside].mean(), rel=1e-9)
    assert mse(reference, prediction, roi=roi) == pytest.approx(sk.mean_squared_error(x[inside], y[inside]), rel=1e-9)
    x, y = (np.where(inside, each.clip(low, high), low) - low for each in (x, y))
    expected = sk.peak_signal_noise_ratio(x[inside], y[inside], data_range=high - low)
    assert psnr(reference, prediction, (low, high), roi=roi) == pytest.approx(expected, abs=1e-9)
    mean, local = sk.structural_similarity(x, y, data_range=high - low, win_size=window, full=True)
    core = (slice(window // 2, -(window // 2)),) * len(shape)
    expected = mean if roi is None else local[core][roi[core]].mean()
    assert ssim(reference, prediction, (low, high), roi=roi, window=window) == pytest.approx(expected, abs=1e-9)


def test_an_exact_match_has_a_finite_psnr_that_nothing_beats():
    image = np.random.default_rng(0).random((8, 9, 10))
    assert psnr(image, image, (0, 1)) == psnr(image, image + 1e-9, (0, 1)) == 100
    assert psnr(image, image, (0, 1), max_db=60) == 60
    assert ssim(image, image, (0, 1)) == pytest.approx(1, abs=1e-12)


ZEROS = np.zeros((8, 8, 8))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prediction": ZEROS[1:]}, r"one shape, got reference \(8, 8, 8\), prediction \(7, 8, 8\)"),
        ({"prediction": ZEROS + np.nan}, "must be finite"),
        ({"roi": ZEROS}, "no voxel to score"),
        ({"window": 4}, "odd"),
        ({"window": 9}, "no voxel to score lies 4 voxels from every face"),
        ({"value_range": (1, 1)}, "finite and rising"),
    ],
)
def test_unusable_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ssim(**{"reference": ZEROS, "prediction": ZEROS, "value_range": (0, 1)} | arguments)
