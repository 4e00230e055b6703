"""The real image: offline, with 2 CPUs and 7 GiB. ./test.sh runs these where an engine answers.

torch is installed once. Each further image shares its layers, or those of the images without networks.
"""

import csv
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import yaml

import medmnist_fixtures
import scanjudge
from containers import (
    archived_config,
    build,
    builds_with_torch,
    checkout,
    engine,
    export,
    run_image,
    run_on_platform,
    write_old_driver,
    write_wheel,
)
from scanjudge import example
from support import (
    SHARED,
    golden,
    needs_real_data,
    read_json,
    save,
    wait_for,
    write_ct_task,
    write_slow_cases,
    write_task,
    zip_folder,
)

pytestmark = pytest.mark.container
UPLOADED = "/opt/ml/input/data/ground_truth"
TAG = f"scanjudge-test-{os.getpid()}"
GIB = 1 << 30
SMALL_INCEPTION = {"spacing_mm": 12.0, "shape": [32, 32, 32], "slice_stride": 8}


@pytest.fixture(scope="module")
def example_checkout(tmp_path_factory):
    return checkout(tmp_path_factory.mktemp("example"))


@pytest.fixture(scope="module")
def image(example_checkout):
    build(example_checkout, "scanjudge-test")
    yield "scanjudge-test"
    engine("rmi", "--no-prune", "scanjudge-test")


@pytest.fixture
def variant():
    """A tag for one test's image. Its layers are kept as a cache for the next."""
    yield TAG
    engine("rmi", "--no-prune", TAG, check=False)


def python_in(image, code, mounts=None):
    return run_image(image, mounts or {}, None, "-c", code, options=["--entrypoint", "python"]).stdout.strip()


def has_torch(image):
    return python_in(image, "import importlib.util as u; print(bool(u.find_spec('torch')))") == "True"


def score_the_example(image, folder, **options):
    submission = shutil.copytree(example.SUBMISSION, folder / "input")
    done = run_image(image, {"/input": submission}, folder / "output", **options)
    assert read_json(folder / "output/metrics.json") == pytest.approx(read_json(example.EXPECTED), rel=1e-4, abs=1e-4)
    assert read_json(folder / "output/details.json")["tasks"]["chest"]["prepared"]
    return done.stderr


@builds_with_torch
def test_the_example(image, tmp_path):
    log = score_the_example(image, tmp_path)
    assert "EXAMPLE challenge" in log
    assert "Networks run on the CPU: no NVIDIA driver was found." in log
    assert (tmp_path / "output/metrics.json").stat().st_uid != 0
    assert has_torch(image)


@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-in driver is written in C")
@builds_with_torch
def test_a_driver_is_found_where_clouds_mount_it_and_passed_over_if_too_old(image, tmp_path):
    mount = f"--volume={write_old_driver(tmp_path / 'driver')}:/usr/local/nvidia/lib64:ro"
    assert "driver on your system is too old" in score_the_example(image, tmp_path, options=[mount])


@builds_with_torch
def test_the_example_without_torch(example_checkout, variant, tmp_path):
    export(example_checkout, "--device", "cpu", "--tag", variant, "--output", tmp_path / "dist")
    assert (tmp_path / "dist/scanjudge-example-files.tar.gz").stat().st_size < GIB
    assert not has_torch(variant)
    score_the_example(variant, tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("ENGINE"), reason="neither docker nor podman answers")
def test_the_default_weights_fit_an_unverified_account_without_torch(variant, tmp_path):
    import stand_ins

    truth = write_ct_task(tmp_path / "truth", 2, fvd={"shape": [12, 48, 48]}, clip={"slices": 2}, fid=SMALL_INCEPTION)
    shutil.rmtree(truth / "example-only-clip")
    context, mounts = checkout(tmp_path / "checkout", truth), {"/input": tmp_path / "input"}
    stand_ins.write_default_weights(context / "weights")
    shutil.copytree(example.SUBMISSION / "chest", tmp_path / "input")

    advice = export(context, "--tag", variant).stderr
    assert "over the 2 GiB that Grand Challenge takes from an unverified account. With --device cpu" in advice
    run_image(variant, mounts, tmp_path / "with torch")
    export(context, "--device", "cpu", "--tag", variant)
    assert (context / "dist/scanjudge-files.tar.gz").stat().st_size < 2 * GIB
    run_image(variant, mounts, tmp_path / "without")
    expected = read_json(tmp_path / "with torch/metrics.json")
    assert len(expected) == 8
    assert read_json(tmp_path / "without/metrics.json") == pytest.approx(expected, rel=1e-4)


@builds_with_torch
def test_no_kernel_is_compiled_at_run_time(image):
    code = """
import sys
from scanjudge.organiser.image import compile_kernels
compile_kernels()
modules = [module for name, module in sys.modules.items() if name.startswith("scanjudge.")]
kernels = {k for module in modules for k in vars(module).values() if type(k).__name__ == "Kernel"}
print(sum(len(k.loaded) for k in kernels), "numba" in sys.modules)"""
    found, has_compiled = python_in(image, code).split()
    assert int(found) >= 7
    assert has_compiled == "False"


@needs_real_data
@builds_with_torch
def test_real_data_in_one_zip_scores_as_it_does_outside(image, tmp_path):
    truth, files = tmp_path / "truth", tmp_path / "files"
    write_ct_task(
        truth / "scans",
        0,
        fvd={"shape": [36, 96, 96]},
        fid={"backbone": "resnet50", "spacing_mm": 6, "shape": [64, 64, 64]},
    )
    (truth / "scans/prompts.csv").write_text("case,prompt\nchest_4mm,Clear lungs.\nabdomen_3mm,No mass.\n")
    medmnist_fixtures.write(truth / "labels", files)
    (truth / "masks").mkdir()
    for case in golden("segmentation")["cases"]:
        for side, folder in (("reference", truth / "masks"), ("prediction", files)):
            sitk.WriteImage(
                sitk.ReadImage(SHARED / "segmentation/real" / case / f"{side}.nii.gz"), folder / f"{case}.mha", True
            )
    for name in ("chest_4mm.nrrd", "abdomen_3mm.nii.gz"):
        scan = sitk.ReadImage(shutil.copy(SHARED / "ct-generation/real" / name, truth / "scans"), sitk.sitkFloat32)
        degraded = sitk.AdditiveGaussianNoise(sitk.SmoothingRecursiveGaussian(scan, 4), 30, seed=1)
        sitk.WriteImage(degraded, files / f"{name.partition('.')[0]}.mha")
    submission = zip_folder(files, tmp_path / "input/submission.zip").parent

    run_image(image, {"/input": submission, UPLOADED: truth}, tmp_path / "output")
    outside = scanjudge.evaluate(submission, truth)
    assert read_json(tmp_path / "output/metrics.json") == pytest.approx(outside.metrics, rel=1e-5)
    assert outside.scores["BE"] == pytest.approx(
        100 * golden("medmnist")["derived"]["mean_over_seeds_and_datasets"]["be"]
    )
    assert min(outside.scores[key] for key in ("Dice", "HD95", "FVD_CTNet", "FID_2p5D_Avg", "CLIPScore_I2I")) > 0


@builds_with_torch
def test_features_ship_without_the_scans(image, variant, tmp_path):
    truth = write_ct_task(tmp_path / "truth", 4)
    (truth / "backup.zip").write_bytes((truth / "chest_01.mha").read_bytes())
    context = checkout(tmp_path / "checkout", truth)
    shown = export(context, "--check", "--ground-truth", "features", "--tag", variant).stderr
    assert "The image works: it filled 8 columns for files." in shown
    assert not [key for key in ("FVD_CTNet is", "FID_2p5D_Avg is", "CLIPScore_I2I is") if key in shown]
    assert not (context / "dist").exists()
    # Only the last layer differs from an image that never saw these scans, and a last layer can hide nothing.
    own, other = (json.loads(engine("inspect", name).stdout)[0]["RootFS"]["Layers"] for name in (variant, image))
    assert own[:-1] == other[:-1]
    listed = python_in(
        variant, "import os; print(*sorted(os.listdir('/opt/app/ground-truth')), os.path.exists('/challenge'))"
    )
    assert listed == "eval_spec.yaml example-only-clip prepared.features prompts.csv task.yaml False"


SOURCING = """
set -u; trap 'echo mine' EXIT; cd /; before=$(set +o; trap; pwd; umask)
source "$1/export.sh" --no-such-option x 2>/dev/null; [ $? -ne 0 ] || exit 9
source "$1/export.sh" --platform "$2" --tag "$3" >/dev/null || exit 8
[ "$before" = "$(set +o; trap; pwd; umask)" ] || exit 7
printenv SCANJUDGE_IMAGE SCANJUDGE_ARCHIVE
"""


OWN_METRIC = """
import toolz
from scanjudge.plugins import segmentation_metric

PACKAGES = ["toolz"]


@segmentation_metric(key="Axes", higher_is_better=True)
def axes(pair):
    return toolz.count(pair.reference.shape)
"""
INSTALLED_METRIC = """
from scanjudge.plugins import segmentation_metric

answer = segmentation_metric(key="Answer", higher_is_better=False, name="answer")(lambda pair: 42)
"""


@pytest.fixture(scope="module")
def brains(tmp_path_factory):
    """A checkout whose task has two metrics of the organiser's own, and the scores of the example's submission."""
    context = checkout(tmp_path_factory.mktemp("brains") / "check out", example.GROUND_TRUTH / "brain")
    truth = context / "ground-truth"
    (truth / "own_metric.py").write_text(OWN_METRIC)
    write_wheel(truth, "installed_metric", INSTALLED_METRIC)
    additions = {
        "task.yaml": {"plugins": ["own_metric.py"], "packages": ["installed_metric"]},
        "eval_spec.yaml": {"metrics": ["dice", "hd95", "axes", "answer"]},
    }
    for name, added in additions.items():
        (truth / name).write_text(yaml.safe_dump(yaml.safe_load((truth / name).read_text()) | added, sort_keys=False))
    for path in truth.iterdir():
        path.chmod(0o600)  # as a strict umask leaves them
    expected = scanjudge.evaluate(example.SUBMISSION / "brain", example.GROUND_TRUTH / "brain").metrics
    for part in ("", "_WT", "_TC", "_ET"):
        expected |= {f"Axes{part}": 3, f"Answer{part}": 42}
    return context, expected


@pytest.mark.parametrize("platform", ["files", "grand-challenge-algorithm", "forithmus", "codabench"])
def test_export_and_acceptance_run(platform, brains, variant, tmp_path):
    context, expected = brains
    done = subprocess.run(
        ["bash", "-c", SOURCING, "bash", context, platform, variant], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr[-3000:]
    name, archive, last = done.stdout.splitlines()
    assert (name, last) == (variant, "mine")
    assert "brain: segmentation" in done.stderr
    assert archived_config(Path(archive))["User"] == ("0:0" if platform == "codabench" else "1000:1000")
    assert Path(archive).stat().st_size < GIB
    Path(archive).unlink()

    stem = archive.removesuffix(".tar.gz")
    with Path(f"{stem}-leaderboard.csv").open() as file:
        columns = {row["path"]: row["order"] for row in csv.DictReader(file)}
    prefix = "$.metrics." if platform == "forithmus" else ""
    assert columns == {prefix + key: "desc" if key.startswith(("Dice", "Axes")) else "asc" for key in expected}
    inside = python_in(variant, "import os; print(*sorted(os.listdir('/opt/app/ground-truth')))").split()
    assert not has_torch(variant)

    output = run_on_platform(platform, variant, stem, example.SUBMISSION / "brain", tmp_path)
    if platform in ("forithmus", "codabench"):
        assert inside == ["eval_spec.yaml", "own_metric.py", "task.yaml"]
        only_file = {"metrics.json": {"metrics": expected}} if platform == "forithmus" else {"scores.json": expected}
        assert {name: json.loads(text) for name, text in output.items()} == only_file
    else:
        assert json.loads(output["metrics.json"]) == expected


def test_a_codabench_image_that_could_not_write_is_not_built(brains, variant):
    with pytest.raises(AssertionError, match=r"Codabench needs RUN_AS=0:0\.\n"):
        build(brains[0], variant, PLATFORM="codabench", GROUND_TRUTH="settings")


@pytest.mark.parametrize("platform", ["grand-challenge-algorithm", "codabench"])
def test_the_quick_check(platform, brains, variant):
    shown = export(brains[0], "--check", "--platform", platform, "--ground-truth", "settings", "--tag", variant).stderr
    assert shown.endswith(f"16 columns for {platform}. The references got the best value of every key that has one.\n")


@pytest.mark.parametrize(
    ("options", "reason"), [(["--tmpfs", "/output:size=4k,mode=1777"], "No space left"), ([], "Read-only")]
)
@builds_with_torch
def test_a_full_or_unwritable_output(options, reason, image, tmp_path):
    mounts = {"/input": shutil.copytree(example.SUBMISSION / "brain", tmp_path / "input")}
    mounts[UPLOADED] = shutil.copytree(example.GROUND_TRUTH / "brain", tmp_path / "truth")
    done = run_image(image, mounts, None, options=options, check=False)
    assert done.returncode == 4
    assert f"/output cannot be written as user id 1000: {reason}" in done.stderr.splitlines()[-1]


@builds_with_torch
def test_stopping_the_container(image, tmp_path):
    truth, submission = write_slow_cases(tmp_path, 40)
    name = f"{TAG}-stopped"
    run_image(
        image,
        {"/input": submission, UPLOADED: truth},
        tmp_path / "output",
        options=["--detach", "--rm=false", "--name", name],
    )
    try:
        wait_for(lambda: "0/40" in engine("logs", name).stderr)
        engine("stop", "--time", 30, name)
        assert engine("wait", name).stdout.strip() == "1"  # 137 would mean that SIGTERM was ignored
        assert engine("logs", name).stderr.splitlines()[-1].startswith("Stopped by SIGTERM")
        assert not list((tmp_path / "output").iterdir())
    finally:
        engine("rm", "--force", name)


def test_classification_regression_detection_and_synthesis_need_no_torch(variant, tmp_path):
    truth, files, rng = tmp_path / "truth", tmp_path / "input", np.random.default_rng(0)
    lesion = np.pad(np.ones((3, 3, 3), np.uint8), 4)
    for case, (has_lesion, confidence) in {"a": (1, 0.9), "b": (0, 0.6), "c": (1, 0.4)}.items():
        save(truth / f"detection/{case}.mha", lesion * np.uint8(has_lesion))
        save(files / f"detection/{case}.mha", lesion * np.float32(confidence))
        for side in (truth, files):
            save(side / f"synthesis/{case}.mha", rng.integers(-1000, 1000, lesion.shape, np.int16))
    for kind in ("classification", "detection", "synthesis"):
        write_task(truth / kind, kind)
    (truth / "classification/labels.csv").write_text("case,ill\na,1\nb,0\nc,1\n")
    (files / "classification").mkdir()
    (files / "classification/predictions.csv").write_text("case,ill\na,0.9\nb,0.6\nc,0.4\n")
    write_task(truth / "survival", "regression", {"mode": "survival"}, larger_means="higher_risk")
    (truth / "survival/labels.csv").write_text("case,time,event\na,1,1\nb,2,1\nc,3,0\n")
    (files / "survival").mkdir()
    (files / "survival/predictions.csv").write_text("case,risk\na,2\nb,3\nc,1\n")

    export(checkout(tmp_path / "checkout", truth), "--check", "--tag", variant)
    assert not has_torch(variant)
    run_image(variant, {"/input": files}, tmp_path / "output")
    expected = scanjudge.evaluate(files, truth, workers=1)
    assert len(expected.details["tasks"]) == 4
    assert read_json(tmp_path / "output/metrics.json") == expected.metrics
