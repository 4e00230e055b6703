"""The real image: offline, non-root, read-only, with 2 CPUs and 7 GiB. ./test.sh runs these where an engine answers."""

import csv
import json
import os
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest
import SimpleITK as sitk
import yaml

import medmnist_fixtures
import scanjudge
from containers import assert_perfect, assert_uploadable, build, checkout, engine, perfect_submission, run_image
from scanjudge import example
from scanjudge.organiser.image import chosen
from support import (
    ROOT,
    SHARED,
    golden,
    needs_real_data,
    read_json,
    wait_for,
    write_algorithm_jobs,
    write_ct_task,
    write_slow_cases,
    zip_folder,
)

pytestmark = pytest.mark.container
UPLOADED = "/opt/ml/input/data/ground_truth"
TAG = "scanjudge-test-variant"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    build(checkout(tmp_path_factory.mktemp("example")), "scanjudge-test")
    yield "scanjudge-test"
    engine("rmi", "scanjudge-test")


@pytest.fixture
def variant():
    """A tag for one test's image. Its layers are kept as a cache for the next."""
    yield TAG
    engine("rmi", "--no-prune", TAG, check=False)


def python_in(image, code, mounts=None):
    return run_image(image, mounts or {}, None, "-c", code, options=["--entrypoint", "python"]).stdout.strip()


def test_the_example(image, tmp_path):
    submission = shutil.copytree(example.SUBMISSION, tmp_path / "input")
    done = run_image(image, {"/input": submission}, tmp_path / "output")
    assert read_json(tmp_path / "output/metrics.json") == pytest.approx(read_json(example.EXPECTED), rel=1e-4, abs=1e-4)
    assert "EXAMPLE challenge" in done.stderr
    assert read_json(tmp_path / "output/details.json")["tasks"]["chest"]["prepared"]
    assert (tmp_path / "output/metrics.json").stat().st_uid != 0


def test_no_kernel_is_compiled_at_run_time(image):
    code = """
import scanjudge
from scanjudge import example
from scanjudge.metrics import masks
from scanjudge.metrics import nearest
from scanjudge.metrics import runs
scanjudge.evaluate(example.SUBMISSION, example.GROUND_TRUTH, kinds=["segmentation"], workers=1)
stats = [k.stats for module in (masks, nearest, runs) for k in vars(module).values() if hasattr(k, "py_func")]
print(sum(len(s.cache_hits) for s in stats), sum(len(s.cache_misses) for s in stats))"""
    assert python_in(image, code) == "7 0"


@needs_real_data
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


def test_features_ship_without_the_scans(image, variant, tmp_path):
    truth = write_ct_task(tmp_path / "truth", 4)
    (truth / "backup.zip").write_bytes((truth / "chest_01.mha").read_bytes())
    assert perfect_submission(truth, tmp_path / "input")
    build(checkout(tmp_path / "checkout", truth), variant, GROUND_TRUTH="features")
    run_image(variant, {"/input": tmp_path / "input"}, tmp_path / "output")
    assert_perfect(read_json(tmp_path / "output/details.json"))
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


@pytest.mark.parametrize("platform", ["files", "grand-challenge-algorithm", "forithmus", "codabench"])
def test_export_and_acceptance_run(platform, variant, tmp_path):
    truth, files = example.GROUND_TRUTH / "brain", shutil.copytree(example.SUBMISSION / "brain", tmp_path / "files")
    context = checkout(tmp_path / "check out", truth)
    done = subprocess.run(
        ["bash", "-c", SOURCING, "bash", context, platform, variant], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr[-3000:]
    name, archive, last = done.stdout.splitlines()
    assert (name, last) == (variant, "mine")
    assert "brain: segmentation" in done.stderr
    assert_uploadable(Path(archive))
    stem, expected = archive.removesuffix(".tar.gz"), scanjudge.evaluate(files, truth).metrics
    with Path(f"{stem}-leaderboard.csv").open() as file:
        columns = {row["path"]: row["order"] for row in csv.DictReader(file)}
    prefix = "$.metrics." * (platform == "forithmus")
    assert columns == {prefix + key: "desc" if "Dice" in key else "asc" for key in expected}
    inside = python_in(
        variant, "import os, importlib.util as u; print(len(os.listdir('/opt/app/ground-truth')), u.find_spec('torch'))"
    )
    assert inside == ("2 None" if platform in ("forithmus", "codabench") else "13 None")

    unpacked, output = tmp_path / "unpacked", tmp_path / "output"
    if platform == "codabench":
        zipfile.ZipFile(f"{stem}-reference-data.zip").extractall(unpacked)
        command = yaml.safe_load(zipfile.ZipFile(f"{stem}-scoring-program.zip").read("metadata.yaml"))["command"]
        run_image(
            variant,
            {"/app/input/res": files, "/app/input/ref": unpacked},
            output,
            *command.split(),
            output_at="/app/output",
        )
        assert {path.name: read_json(path) for path in output.iterdir()} == {"scores.json": expected}
        return
    with tarfile.open(f"{stem}-ground-truth.tar.gz") as tar:
        tar.extractall(unpacked, filter="data")
    if platform == "forithmus":
        (unpacked / "eval_spec.yaml").unlink()  # bare volumes, for which the image's settings apply
        (unpacked / "task.yaml").unlink()
        run_image(variant, {"/input/predictions": files, "/input/ground_truth": unpacked}, output)
        assert {path.name: read_json(path) for path in output.iterdir()} == {"metrics.json": {"metrics": expected}}
    elif platform == "files":
        (tmp_path / "links").mkdir()
        (tmp_path / "links/input").symlink_to("/opt/ml/input/data/job")
        (files / "inputs.json").write_text("[]")
        (tmp_path / "empty").mkdir()
        mounts = {"/links": tmp_path / "links", "/opt/ml/input/data/job": files, UPLOADED: tmp_path / "empty"}
        run_image(variant, mounts, output, "--input", "/links/input")
    else:
        write_algorithm_jobs(tmp_path / "jobs", files)
        run_image(variant, {"/input": tmp_path / "jobs", UPLOADED: unpacked}, output)
    assert platform == "forithmus" or read_json(output / "metrics.json") == expected


@pytest.mark.parametrize(
    ("options", "reason"), [(["--tmpfs", "/output:size=4k,mode=1777"], "No space left"), ([], "Read-only")]
)
def test_a_full_or_unwritable_output(options, reason, image, tmp_path):
    mounts = {"/input": shutil.copytree(example.SUBMISSION / "brain", tmp_path / "input")}
    mounts[UPLOADED] = shutil.copytree(example.GROUND_TRUTH / "brain", tmp_path / "truth")
    done = run_image(image, mounts, None, options=options, check=False)
    assert done.returncode == 4
    assert f"/output cannot be written as user id 1000: {reason}" in done.stderr.splitlines()[-1]


def test_stopping_the_container(image, tmp_path):
    truth, submission = write_slow_cases(tmp_path, 40)
    name = f"scanjudge-test-{os.getpid()}"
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


def test_your_own_challenge(variant, tmp_path):
    truth = ROOT / "ground-truth"
    if chosen(truth) != truth:
        pytest.skip("ground-truth/ is empty")
    build(ROOT, variant)
    if len(perfect_submission(truth, tmp_path / "input")) < len(list((tmp_path / "input").iterdir())):
        pytest.skip("the image builds, but some task's references are not here to make a submission from")
    run_image(variant, {"/input": tmp_path / "input"}, tmp_path / "output")
    assert_perfect(read_json(tmp_path / "output/details.json"))
