"""The `standard` protocol: it notices what it should, ignores what it should, and refuses bad volumes."""

import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.ndimage import gaussian_filter

import scanjudge
from scanjudge import ChallengeError, SubmissionError, example
from scanjudge.core.limits import Limits
from scanjudge.features import measure
from scanjudge.features.preprocess import FvdSpec, fvd_images
from scanjudge.features.volumes import Reading
from scanjudge.io.source import Source
from scanjudge.kinds.ct_generation.stores import PREPARED
from support import CHEST_AFFINE, SMALL_CT, chests, read_json, reorder, run, save, write_ct_task, write_task

RNG = np.random.default_rng(0)


def submit(folder, volumes):
    for case, hu in volumes.items():
        save(folder / f"{case}.mha", hu, CHEST_AFFINE)
    return folder


@pytest.fixture
def task(tmp_path):
    return write_ct_task(tmp_path / "truth", 4), submit(tmp_path / "input", chests("submission", 4))


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected")
    return scanjudge.evaluate(
        submit(folder / "input", chests("submission", 4)), write_ct_task(folder / "truth", 4), workers=1
    ).scores


def test_the_demo(tmp_path):
    done = run("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert read_json(tmp_path / "output/metrics.json") == pytest.approx(read_json(example.EXPECTED), rel=1e-4, abs=1e-4)
    for words in (
        "EXAMPLE challenge",
        "not comparable with the VLM3D leaderboard",
        "fid on resnet50",
        "example only",
        "fewer samples",
    ):
        assert words in done.stderr
        assert words in (tmp_path / "output/report.html").read_text()
    weights = read_json(tmp_path / "output/details.json")["tasks"]["chest"]["provenance"]["weights"]
    assert weights["timm/resnet18.a1_in1k/model.safetensors"].startswith("80c49dee")


def test_degraded_volumes_score_worse(tmp_path):
    truth = write_ct_task(tmp_path / "truth", 8, metrics=["fvd", "fid"], fvd={"shape": [36, 96, 96]})
    scanjudge.prepare(truth, workers=1)
    real = chests("ground-truth", 8)

    def score(name, change):
        folder = submit(tmp_path / name, {case: change(hu).astype(np.float32) for case, hu in real.items()})
        scores = scanjudge.evaluate(folder, truth, workers=1).scores
        return np.array([scores["FVD_CTNet"], scores["FID_2p5D_Avg"]])

    assert score("same", lambda hu: hu).tolist() == [0, 0]
    noise = [score(f"noise{sd}", lambda hu, sd=sd: hu + RNG.normal(0, sd, hu.shape)) for sd in (10, 150)]
    blur = [score(f"blur{sd}", lambda hu, sd=sd: gaussian_filter(hu, sd)) for sd in (0.4, 1.5)]
    for mild, strong in (noise, blur):
        assert (mild > 0).all()
        assert (strong > 2 * mild).all()
    assert score("shuffled", lambda hu: RNG.permutation(hu, axis=2))[0] > 2 * noise[0][0]
    assert score("upside down", lambda hu: hu[:, :, ::-1])[0] > 2 * noise[0][0]
    assert score("repeated", lambda _: real["chest_01"])[0] > 2 * noise[0][0]


def test_clip_score_falls_when_prompts_are_swapped(tmp_path):
    """The example's phantoms come from other seeds than those that its CLIP was trained on."""
    truth, folder = (
        write_ct_task(tmp_path / "truth", 8, metrics=["clip"]),
        submit(tmp_path / "input", chests("ground-truth", 8)),
    )
    matched = scanjudge.evaluate(folder, truth, workers=1).scores
    header, *rows = (truth / "prompts.csv").read_text().splitlines()
    cases, prompts = zip(*(row.split(",") for row in rows), strict=True)
    prompts = [*prompts[1:], prompts[0] * 5]
    (truth / "prompts.csv").write_text("\n".join([header, *map(",".join, zip(cases, prompts, strict=True))]))
    swapped = scanjudge.evaluate(folder, truth, workers=1)
    assert matched["CLIPScore"] > 85
    assert swapped.scores["CLIPScore"] < 50
    assert swapped.scores["CLIPScore_I2I"] == pytest.approx(100)
    assert swapped.details["tasks"]["truth"]["truncated_prompts"] == ["chest_08"]


@pytest.mark.parametrize("options", [{"batch_size": 1, "workers": 1}, {"batch_size": 5, "workers": 2}])
def test_batch_size_and_workers_change_nothing(options, task, expected):
    assert scanjudge.evaluate(task[1], task[0], **options).scores == pytest.approx(expected, rel=1e-4)


def test_axis_order_and_format_change_nothing(task, expected, tmp_path):
    forms = [
        (".nii.gz", (2, 0, 1), (1, 0, 1)),
        (".nrrd", (1, 0, 2), (0, 1, 0)),
        (".nii", (0, 1, 2), (1, 1, 1)),
        (".mha", (2, 1, 0), (0, 0, 1)),
    ]
    for (case, hu), (suffix, axes, flips) in zip(chests("submission", 4).items(), forms, strict=True):
        save(tmp_path / "turned" / f"{case}{suffix}", *reorder(hu.astype(np.float32), CHEST_AFFINE, axes, flips))
    assert scanjudge.evaluate(tmp_path / "turned", task[0], workers=1).scores == pytest.approx(expected, rel=1e-6)


def test_prepared_features(task, expected, monkeypatch):
    truth, folder = task
    scanjudge.prepare(truth, workers=1)
    stored, read, original = (truth / PREPARED).read_bytes(), [], measure._read
    monkeypatch.setattr(measure, "_read", lambda job: read.append(job.plan.is_reference) or original(job))

    def references_read():
        read.clear()
        result = scanjudge.evaluate(folder, truth, workers=1)
        assert read.count(False) == 4  # each prediction once, for all metrics
        return read.count(True), result

    count, result = references_read()
    assert (count, result.scores) == (0, pytest.approx(expected, rel=1e-4))

    (truth / PREPARED).write_bytes(stored[:5000] + bytes([stored[5000] ^ 1]) + stored[5001:])
    count, result = references_read()
    assert (count, result.scores) == (4, pytest.approx(expected, rel=1e-4))
    assert any("prepared features were not used: stored file is damaged" in notice for notice in result.notices)

    (truth / PREPARED).write_bytes(stored)
    shutil.copy(folder / "chest_02.mha", truth)
    assert references_read()[0] == 4

    for scan in truth.glob("*.mha"):
        scan.unlink()
    assert references_read()[1].scores == pytest.approx(expected, rel=1e-4)
    for name, old, new in (
        ("eval_spec.yaml", "slices: 6", "slices: 5"),
        ("prompts.csv", "No ", "An "),
        ("example-only-clip/open_clip_config.json", "0.4", "0.5"),
    ):
        before = (truth / name).read_text()
        (truth / name).write_text(before.replace(old, new))
        with pytest.raises(ChallengeError, match="prepared features cannot be used: stored for other"):
            scanjudge.evaluate(folder, truth, workers=1)
        (truth / name).write_text(before)


def test_fid_counts_the_first_cases_only_if_told_to(task):
    truth, folder = task
    write_task(truth, "ct_generation", metrics=["fid"], fid=SMALL_CT["fid"] | {"max_cases": 2})
    shutil.copy(truth / "chest_01.mha", folder)
    shutil.copy(truth / "chest_02.mha", folder)
    result = scanjudge.evaluate(folder, truth, workers=1)
    assert result.scores["FID_2p5D_Avg"] == 0
    assert any("first 2 cases only" in notice for notice in result.notices)


def test_an_inferred_task_without_prompts_leaves_out_the_text_keys(task):
    truth, folder = task
    (truth / "prompts.csv").unlink()
    with pytest.raises(ChallengeError, match="has no prompts"):
        scanjudge.evaluate(folder, truth)
    (truth / "task.yaml").unlink()
    result = scanjudge.evaluate(folder, truth, workers=1)
    assert [key for key in result.metrics if "CLIP" in key] == ["CLIPScore_I2I"]
    assert len(result.metrics) == 6
    assert "inferred to be ct_generation" in result.notices[0]
    assert any("CLIPScore and CLIPScore_mean are left out" in notice for notice in result.notices)


@pytest.mark.parametrize(
    ("change", "scale", "message"),
    [
        (lambda hu: np.where(hu == hu.max(), np.nan, hu), 1, "NaN"),
        (lambda hu: (hu + 1000) / 2000, 1, r"scaled to \[0, 1\]"),
        (lambda hu: hu / 1000, 1, r"scaled to \[0, 1\] or \[-1, 1\]"),
        (lambda hu: hu + 1024, 1, "not in Hounsfield units"),
        (lambda hu: hu * 1000.0, 1, "not in Hounsfield units"),
        (lambda hu: hu, 1000, "absurd size"),
        (lambda hu: hu, 0.001, "absurd size"),
        (lambda hu: hu[:, :, :1], 1, "not a 3D volume"),
    ],
)
def test_bad_volumes_are_refused_by_name_before_any_network_runs(change, scale, message, task, monkeypatch):
    truth, folder = task
    monkeypatch.setattr(measure, "_load", None)
    save(
        folder / "chest_03.mha",
        change(chests("submission", 4)["chest_03"]),
        CHEST_AFFINE @ np.diag([scale, scale, scale, 1]),
    )
    (folder / "chest_01.mha").unlink()
    with pytest.raises(SubmissionError, match=rf"(?s)chest_01: prediction is missing.*chest_03\.mha: .*{message}"):
        scanjudge.evaluate(folder, truth, on_missing="worst")


def test_a_wrong_field_of_view_is_announced(task):
    truth, folder = task
    write_task(truth, "ct_generation", metrics=["fvd"], fvd=SMALL_CT["fvd"])
    for path in folder.iterdir():
        image = sitk.ReadImage(path)
        image.SetSpacing((1, 1, 1))
        sitk.WriteImage(image, path)
    assert any("field of view" in notice for notice in scanjudge.evaluate(folder, truth, workers=1).notices)


@pytest.mark.parametrize(
    ("cases", "protocol", "message"),
    [(1, "standard", "at least two"), (5, "vlm3d-2026", "last chunk of 4 holds one case")],
)
def test_case_counts_that_have_no_covariance(cases, protocol, message, tmp_path):
    truth = write_task(write_ct_task(tmp_path / "truth", cases), "ct_generation", protocol=protocol)
    with pytest.raises(ChallengeError, match=message):
        scanjudge.evaluate(tmp_path, truth)


@pytest.mark.parametrize(("most", "kept"), [(4, [1, 4, 7, 10]), (12, range(12)), (50, range(12))])
def test_fewer_triplets_are_a_sample_of_the_full_grid(most, kept):
    volume = Reading().from_file(Source.of(next((example.SUBMISSION / "chest").glob("*.mha"))), Limits())
    full = np.stack(list(fvd_images(volume, FvdSpec(shape=(36, 20, 20)))))
    sample = np.stack(list(fvd_images(volume, FvdSpec(shape=(36, 20, 20), max_triplets=most))))
    np.testing.assert_array_equal(sample, full[list(kept)])
    with pytest.raises(ValueError, match="all of its triplets"):
        FvdSpec(backbone="ctnet", max_triplets=most)


def test_quick_gives_all_eight_keys(tmp_path, expected):
    settings = {"protocol": "quick", "fvd": {}, "fid": {"slice_stride": 160}}
    truth = write_ct_task(tmp_path / "truth", 2, **settings)
    scores = scanjudge.evaluate(submit(tmp_path / "input", chests("submission", 2)), truth, workers=1).scores
    assert set(scores) == set(expected)
    assert len(scores) == 8
    assert all(0 < value < np.inf for value in scores.values())
