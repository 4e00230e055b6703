"""MS-SSIM against its definition on whole arrays, and masks that lie beside their references."""

import numpy as np
import pytest
from scipy.ndimage import uniform_filter
from skimage.metrics import structural_similarity

import scanjudge
from scanjudge import ChallengeError
from scanjudge.metrics.intensity import NoWindowError, multiscale_ssim
from support import save, write_task


def by_definition(reference, prediction, roi, window):
    lacking = [max(16 * (window - 1) + 1 - size, 0) for size in roi.shape]
    images = [np.where(roi, image.clip(-100, 300) + 100, 0) for image in (reference, prediction)]
    *images, roi = (np.pad(each, [(n // 2, n - n // 2) for n in lacking], "edge") for each in (*images, roi))
    inner, even = (slice(window // 2, -(window // 2)),) * roi.ndim, (slice(None, None, 2),) * roi.ndim
    product = 1
    for weight in (0.0448, 0.2856, 0.3001, 0.2363, 0.1333):
        _, similarity = structural_similarity(*images, win_size=window, data_range=400, full=True)
        product *= (similarity.clip(0) ** weight)[inner][roi[inner]].mean()
        images, roi = [uniform_filter(image, 2, mode="constant")[even] for image in images], roi[even]
    return product


@pytest.mark.parametrize(("shape", "window"), [((40, 21, 35), 3), ((10, 50, 34), 3), ((130, 60), 7), ((71, 66), 5)])
def test_it_equals_the_definition(shape, window):
    rng = np.random.default_rng(len(shape) + window)
    reference = rng.normal(100, 120, shape)
    prediction = reference * rng.uniform(-0.5, 1.5, shape)
    roi = np.pad(np.ones(np.subtract(shape, 3), bool), (0, 3))
    expected = by_definition(reference, prediction, roi, window)
    for images in [(reference, prediction, roi), (reference.T, prediction.T, roi.T)]:
        found = multiscale_ssim(*images[:2], (-100, 300), roi=images[2], window=window)
        assert found == pytest.approx(expected, abs=1e-9)
    assert multiscale_ssim(reference, reference, (-100, 300), window=window) == pytest.approx(1)


def test_a_region_that_the_last_scale_loses_is_refused():
    roi = np.zeros((97, 97), bool)
    roi[5:30, 5:30] = True
    with pytest.raises(NoWindowError):
        multiscale_ssim(np.eye(97), np.eye(97), (0, 1), roi=roi)


def test_masks_may_lie_in_each_cases_folder(tmp_path):
    info = {"id": "t", "layout": "{case}/ct"}
    truth = write_task(tmp_path / "truth", "synthesis", info, metrics=["mae"], roi_layout="{case}/body")
    reference = np.arange(60, dtype=np.float32).reshape(5, 4, 3)
    save(truth / "a/ct.nii.gz", reference)
    save(tmp_path / "input/a.nii.gz", reference + np.where(reference < 30, 2, 50).astype(np.float32))
    with pytest.raises(ChallengeError, match="body is missing"):
        scanjudge.evaluate(tmp_path / "input", truth, workers=1)
    save(truth / "a/body.nii.gz", (reference < 30).astype(np.uint8))
    assert scanjudge.evaluate(tmp_path / "input", truth, workers=1).scores["MAE"] == 2
