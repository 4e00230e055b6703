"""The synthesis kind and SynthRAD's bundle, from files to scores, groups, the report and a ranking."""

import numpy as np
import pytest
from PIL import Image
from skimage.metrics import structural_similarity

import scanjudge
from boxes import painted
from scanjudge import ChallengeError, SubmissionError
from support import TOY_AFFINE, golden, reorder, save, write_task

CT = np.random.default_rng(0).integers(-1000, 1001, (14, 12, 10)).astype(np.int16)
CT[0, 0, :2] = -1000, 1000


def test_synthrad_matches_the_official_code(tmp_path):
    cases = golden("synthrad2023")["cases"]
    for name, case in cases.items():
        save(tmp_path / f"truth/{name}.nii.gz", painted(case["shape"], case["reference"], case["fill"]))
        save(tmp_path / f"truth/roi/{name}.nii.gz", painted(case["shape"], [{"box": case["mask_box"], "value": 1}]))
        save(tmp_path / f"input/{name}.mha", painted(case["shape"], case["prediction"], case["fill"]))
    result = scanjudge.evaluate(tmp_path / "input", tmp_path / "truth", benchmark="synthrad2023", workers=1)
    for name, values in result.tasks["synthrad2023"].cases.view().items():
        assert values == pytest.approx(cases[name]["official"], abs=1e-6, rel=0)
    assert result.scores["MAE"] == pytest.approx(np.mean([case["official"]["mae"] for case in cases.values()]))


@pytest.fixture
def folders(tmp_path):
    """Case a is exact, and b is 20 too high. Each reference's range is 2000 wide."""
    truth = write_task(tmp_path / "truth", "synthesis", {"id": "t"}, metrics=["mae", "mse", "psnr", "ssim"])
    for case, offset in (("a", 0), ("b", 20)):
        save(truth / f"{case}.nii.gz", CT)
        save(tmp_path / f"input/{case}.nii.gz", *reorder(CT + offset, TOY_AFFINE, (1, 2, 0), (True, False, False)))
    return tmp_path / "input", truth


def test_the_range_and_the_window_are_settings_that_the_cache_respects(folders, tmp_path):
    def values(workers=1, **settings):
        result = scanjudge.evaluate(*folders, workers=workers, cache=tmp_path / "cache", settings=settings)
        return result.tasks["t"].cases.view()

    assert values(workers=2)["a"] == pytest.approx({"mae": 0, "mse": 0, "psnr": 100, "ssim": 1})
    own_range = structural_similarity(CT + 1000.0, (CT + 1020.0).clip(0, 2000), data_range=2000)
    assert values()["b"]["ssim"] == pytest.approx(own_range, abs=1e-9)
    ssim = structural_similarity(CT + 2000.0, CT + 2020.0, data_range=4000, win_size=3)
    expected = {"mae": 20, "mse": 400, "psnr": 20 * np.log10(4000 / 20), "ssim": ssim}
    assert values(value_range=[-2000, 2000], ssim_window=3)["b"] == pytest.approx(expected, abs=1e-9)


def test_pictures_are_scored_in_two_dimensions(tmp_path):
    reference, prediction = np.random.default_rng(0).integers(0, 256, (2, 20, 30), np.uint8)
    truth = write_task(tmp_path / "truth", "synthesis", value_range=[0, 255])
    Image.fromarray(reference).save(truth / "a.png")
    Image.fromarray(prediction).save(tmp_path / "a.png")
    scores = scanjudge.evaluate(tmp_path / "a.png", truth, workers=1, output=tmp_path / "out", report=True).scores
    assert scores["SSIM"] == pytest.approx(structural_similarity(reference, prediction), abs=1e-9)
    assert scores["MAE"] == pytest.approx(np.abs(reference.astype(int) - prediction).mean())


def test_a_faulty_case_is_refused_or_takes_the_worst_values(folders):
    scanjudge.init(folders[1], workers=1)
    save(folders[0] / "b.nii.gz", np.where(CT > 990, np.nan, CT))
    with pytest.raises(SubmissionError, match=r"b\.nii\.gz: image has NaN"):
        scanjudge.evaluate(*folders, workers=1)
    with pytest.raises(SubmissionError, match=r"b\.nii\.gz: image has NaN"):
        scanjudge.check(folders[0], folders[1] / "participants/manifest.json", workers=1)
    result = scanjudge.evaluate(*folders, workers=1, on_missing="worst")
    assert result.tasks["t"].cases.view()["b"] == {"mae": 2000, "mse": 2000**2, "psnr": 0, "ssim": -1}


def test_a_normalised_prediction_and_a_range_in_another_unit_get_notices(folders):
    save(folders[0] / "b.nii.gz", CT / 1000)
    assert "b: values lie near 0 to 1 or -1 to 1" in scanjudge.evaluate(*folders, workers=1).notices[0]
    save(folders[1] / "b.nii.gz", CT / 1000)
    (notice,) = scanjudge.evaluate(*folders, workers=1, settings={"value_range": [-1024, 3000]}).notices
    assert notice.startswith("b: some references fill under a twentieth of value_range")


@pytest.mark.parametrize(
    ("rois", "settings", "message"),
    [
        ({}, {"roi": True}, "roi|region of interest"),
        ({"a": CT > 0}, {}, "roi|region of interest"),
        ({"a": CT > 0, "b": CT > 5000}, {}, "region of interest is empty"),
        ({"a": CT > 0, "b": CT[1:] > 0}, {}, "shape differs"),
        ({}, {"ssim_window": 11}, "window fits around no voxel"),
        ({}, {"ssim_window": 4}, "must be odd"),
        ({}, {"value_range": [3000, -1024]}, "low below high"),
    ],
)
def test_unusable_regions_and_settings_are_the_organisers_fault(folders, rois, settings, message):
    for case, roi in rois.items():
        save(folders[1] / f"roi/{case}.nii.gz", roi.astype(np.uint8))
    with pytest.raises(ChallengeError, match=message):
        scanjudge.evaluate(*folders, workers=1, settings=settings)


def test_init_writes_a_synthesis_task_with_or_without_regions_of_interest(tmp_path):
    for name in ("chosen", "masked"):
        save(tmp_path / name / "a.nii.gz", CT)
    save(tmp_path / "masked/roi/a.nii.gz", (CT > 0).astype(np.uint8))
    for name in ("chosen", "masked"):
        scanjudge.init(tmp_path / name, kind="synthesis", workers=1)
        assert "\nvalue_range" not in (tmp_path / name / "eval_spec.yaml").read_text()
        scores = scanjudge.evaluate(save(tmp_path / "a.mha", CT), tmp_path / name, workers=1).scores
        assert scores == pytest.approx({"MAE": 0, "PSNR": 100, "SSIM": 1})


def test_groups_the_report_and_a_ranking(folders, tmp_path):
    (folders[1] / "groups.csv").write_text("case,site\na,x\nb,y\n")
    result = scanjudge.evaluate(*folders, workers=1, output=tmp_path / "fair", report=True)
    assert [group.scores["MAE"] for group in result.tasks["t"].groups] == [0, 20]
    assert "The viewer holds 1 of the 2 cases" in (tmp_path / "fair/report.html").read_text()

    save(folders[0] / "b.nii.gz", CT + 5)
    scanjudge.evaluate(*folders, workers=1, output=tmp_path / "good", details=True)
    first = scanjudge.rank([tmp_path / "fair", tmp_path / "good"], ["MAE", "SSIM"])["entries"][0]
    assert (first["name"], first["metrics"]["MAE"]["value"]) == ("good", 2.5)
    assert first["metrics"]["MAE"]["interval"] is None  # two cases are too few

    save(folders[1] / "b.nii.gz", CT + 1)
    scanjudge.evaluate(*folders, workers=1, output=tmp_path / "other", details=True)
    with pytest.raises(ChallengeError, match="ground truth differs"):
        scanjudge.rank([tmp_path / "good", tmp_path / "other"], ["MAE"])


def test_init_says_how_to_choose_between_generation_and_synthesis(tmp_path):
    for case, volume in (("a", CT), ("b", CT + 1)):
        save(tmp_path / f"{case}.nii.gz", volume, np.diag([25, 25, 25, 1]))
    with pytest.raises(ChallengeError, match=r"generation or synthesis.*--kind synthesis"):
        scanjudge.init(tmp_path, workers=1)


@pytest.mark.parametrize("seed", range(4))
def test_leaving_a_case_out_improves_no_score(folders, seed):
    rng = np.random.default_rng(seed)
    save(folders[0] / "b.nii.gz", CT * rng.uniform(-9, 0) + rng.normal(0, 10 ** (2 + seed), CT.shape))
    options = {"workers": 1, "on_missing": "worst", "settings": {"value_range": [-500, 500]} if seed % 2 else {}}
    sent = scanjudge.evaluate(*folders, **options).scores
    (folders[0] / "b.nii.gz").unlink()
    missing = scanjudge.evaluate(*folders, **options).scores
    assert all(missing[key] >= sent[key] for key in ("MAE", "MSE"))
    assert all(missing[key] <= sent[key] for key in ("PSNR", "SSIM"))


@pytest.mark.parametrize("axis", range(3))
def test_an_axis_of_length_one_makes_an_image_2d(folders, axis):
    reference, prediction = CT[:, :, 1], CT[:, :, 1] // 2
    for case in "ab":
        save(folders[1] / f"{case}.nii.gz", np.expand_dims(reference, axis))
        save(folders[0] / f"{case}.nii.gz", np.expand_dims(prediction, axis))
    expected = structural_similarity(reference + 1000.0, prediction + 1000.0, data_range=2000)
    scores = scanjudge.evaluate(*folders, workers=1, settings={"value_range": [-1000, 1000]}).scores
    assert scores["SSIM"] == pytest.approx(expected, abs=1e-9)
    slabs = (np.expand_dims(each, axis) for each in (reference, prediction))
    assert scanjudge.metrics.ssim(*slabs, (-1000, 1000)) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("value_range", "message"),
    [([0, 1], "almost wholly outside"), ([2000, 3000], "almost wholly outside"), ([-1e6, 1e6], "a hundredth")],
)
def test_a_range_in_another_unit_is_refused(folders, value_range, message):
    with pytest.raises(ChallengeError, match=message):
        scanjudge.evaluate(*folders, workers=1, settings={"value_range": value_range})


def test_errors_that_would_round_to_zero_need_a_scale(folders, tmp_path):
    for case in "ab":
        save(folders[1] / f"{case}.nii.gz", CT / 2000)
        save(folders[0] / f"{case}.nii.gz", CT / 2000 + 0.001)
    plain = scanjudge.evaluate(*folders, workers=1).scores
    for settings in ({}, {"scale": 2}):
        with pytest.raises(ChallengeError, match=r"four decimals.* MSE .*values\.$"):
            scanjudge.evaluate(*folders, workers=1, output=tmp_path / "out", settings=settings)
    scaled = scanjudge.evaluate(*folders, workers=1, output=tmp_path / "out", settings={"scale": 100}).scores
    assert scaled == pytest.approx(plain | {"MAE": 0.1, "MSE": 0.01})


def test_init_says_which_scale_is_enough(tmp_path):
    save(tmp_path / "a.nii.gz", CT / 2e6)
    with pytest.raises(ChallengeError, match=r"decimals.*`scale`.* at least 100\."):
        scanjudge.init(tmp_path, kind="synthesis", workers=1)
    assert [path.name for path in tmp_path.iterdir()] == ["a.nii.gz"]
    (tmp_path / "eval_spec.yaml").write_text("scale: 100\n")
    scanjudge.init(tmp_path, kind="synthesis", workers=1)
