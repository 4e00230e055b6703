"""Plug-ins, large inputs and faults of the machine. Each docstring says what a fault gave instead."""

import io
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
import zipfile
import zlib

import numpy as np
import pytest

import scanjudge

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
ELEMENTS = {"uint8": "UCHAR", "float32": "FLOAT", "float64": "DOUBLE"}
ONE_LABEL = "label_space: {0: background, 1: lesion}\nmetrics: [dice]\n"
RAMP = np.linspace(-1000, 1000, 16**3, dtype=np.float32).reshape(16, 16, 16)
GIB = 1 << 30


def task(folder, kind, spec="", plugin=""):
    truth, entry = folder / "truth", folder / "entry"
    truth.mkdir(parents=True)
    entry.mkdir()
    (truth / "task.yaml").write_text(f"task: {{id: t, kind: {kind}}}\n" + ("plugins: [own.py]\n" if plugin else ""))
    (truth / "eval_spec.yaml").write_text("format: 1\n" + spec)
    if plugin:
        (truth / "own.py").write_text("import numpy as np\nfrom scanjudge.plugins import LEFT_OUT, metric\n" + plugin)
    return truth, entry


def header(shape, dtype, data_file, compressed):
    n = len(shape)
    return (
        f"ObjectType = Image\nNDims = {n}\nBinaryData = True\nCompressedData = {compressed}\n"
        f"TransformMatrix = {' '.join(map(str, np.eye(n, dtype=int).ravel()))}\nOffset = {' '.join('0' * n)}\n"
        f"ElementSpacing = {' '.join('1' * n)}\nDimSize = {' '.join(map(str, shape[::-1]))}\n"
        f"ElementType = MET_{ELEMENTS[np.dtype(dtype).name]}\nElementDataFile = {data_file}\n"
    ).encode()


def save(path, array):
    """As .mha, or as .mhd with a .raw beside it."""
    if path.suffix == ".mhd":
        path.write_bytes(header(array.shape, array.dtype, f"{path.stem}.raw", False))
        path.with_suffix(".raw").write_bytes(array.tobytes())
    else:
        path.write_bytes(header(array.shape, array.dtype, "LOCAL", False) + array.tobytes())


def cube(shape=(10, 10, 10)):
    mask = np.zeros(shape, np.uint8)
    mask[2:8, 2:8, 2:8] = 1
    return mask


def command(*arguments, limits=(), env=None):
    def limit():
        for which, value in limits:
            resource.setrlimit(which, (value, value))

    line = [sys.executable, "-m", "scanjudge", *map(str, arguments)]
    environment = {**os.environ, **ONE_THREAD, **(env or {})}
    return subprocess.run(line, capture_output=True, text=True, preexec_fn=limit, env=environment, timeout=170)


def evaluate(entry, truth, *more, **options):
    output = truth.parent / "result"
    return command(
        "evaluate", "--input", entry, "--ground-truth", truth, "--output", output, "--workers", 1, *more, **options
    )


def scores_or_refusal(entry, truth):
    try:
        return scanjudge.evaluate(entry, truth, workers=1)
    except (scanjudge.ChallengeError, scanjudge.SubmissionError):
        return None


def tables(folder, labels, predictions, spec="", plugin=""):
    truth, entry = task(folder, "classification", spec, plugin)
    (truth / "labels.csv").write_text(labels, encoding="utf-8")
    (entry / "predictions.csv").write_text(predictions, encoding="utf-8")
    return truth, entry


LABELS = "case,y\na,0\nb,1\nc,0\nd,1\n"
PROBABILITIES = "case,probability\na,0.1\nb,0.9\nc,0.6\nd,0.4\n"


# Wrong scores


def test_a_synthesis_plugin_cannot_change_the_built_in_scores(tmp_path):
    """A correlation that centres its arrays in place gave MAE 0, PSNR 100 and SSIM 1 for an error of 40."""
    plugin = (
        "@metric('synthesis', key='NCC', higher_is_better=True)\n"
        "def ncc(pair):\n"
        "    a, b = pair.reference, pair.prediction\n"
        "    a -= a.mean()\n"
        "    b -= b.mean()\n"
        "    return float((a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum()))\n"
    )
    truth, entry = task(tmp_path, "synthesis", "metrics: [ncc, mae, psnr, ssim]\n", plugin)
    save(truth / "c1.mha", RAMP)
    save(entry / "c1.mha", RAMP + 40)
    result = scores_or_refusal(entry, truth)
    assert result is None or result.metrics["MAE"] == 40


def test_a_retry_after_lack_of_memory_gets_the_slices_as_they_were(tmp_path):
    """A model that scales its slices in place got the first batch again, already scaled: 0 voxels instead of 216."""
    from scanjudge.inference import BatchedSlicePredictor

    class Model(BatchedSlicePredictor):
        def infer_batch(self, batch):
            for unit in batch:
                unit /= 255
            if len(batch) > 4:
                raise MemoryError
            return [(unit[0] > 0.5).astype(np.uint8) for unit in batch]

    def predicted(batch_size):
        return int(Model(batch_size).predict(cube()[None] * np.float32(255)).sum())

    assert predicted(4) == 216
    assert predicted(8) == 216


def test_a_masked_mean_is_not_a_score_of_zero(tmp_path):
    """numpy.ma's mean of no voxels is `masked`. It became 0.0, the best possible error, with no notice."""
    plugin = (
        "@metric('synthesis', key='BoneMAE', higher_is_better=False, best=0.0)\n"
        "def bone_mae(pair):\n"
        "    return np.ma.masked_where(pair.prediction < 300, abs(pair.reference - pair.prediction)).mean()\n"
    )
    truth, entry = task(tmp_path, "synthesis", "metrics: [bone_mae]\n", plugin)
    save(truth / "c1.mha", RAMP)
    save(entry / "c1.mha", RAMP * 0)
    with pytest.raises(scanjudge.ChallengeError):
        scanjudge.evaluate(entry, truth, workers=1)


def test_lack_of_memory_is_not_a_damaged_mhd(tmp_path):
    """Under `ulimit -v`, a sound .mhd was called damaged and took the worst values: exit 0 with Dice 0.5, not 1."""
    truth, entry = task(tmp_path, "segmentation", ONE_LABEL + "on_missing: worst\n")
    save(truth / "c1.mha", cube())
    save(entry / "c1.mhd", cube())
    shape, plane = (400, 512, 512), np.zeros((512, 512), np.uint8)
    plane[2:8, 2:8] = 1

    def packed(dtype):
        packer, data = zlib.compressobj(1), plane.astype(dtype).tobytes()
        return b"".join(packer.compress(data) for _ in range(shape[0])) + packer.flush()

    (truth / "c2.mha").write_bytes(header(shape, "u1", "LOCAL", True) + packed("u1"))
    (entry / "c2.mhd").write_bytes(header(shape, "f8", "c2.zraw", True))
    (entry / "c2.zraw").write_bytes(packed("f8"))
    run = evaluate(entry, truth, limits=[(resource.RLIMIT_AS, int(1.1 * GIB))])
    if run.returncode == 0:
        assert json.loads((tmp_path / "result/metrics.json").read_text())["Dice"] == 1
    else:
        assert "memory" in run.stderr.splitlines()[-1]


def test_a_dask_worker_with_another_file_of_the_same_size(tmp_path):
    """The worker's mount held an older, uncompressed prediction: exit 0 with its MAE of 5 instead of 40."""
    distributed = pytest.importorskip("distributed")
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a private mount namespace")
    truth, entry = task(tmp_path, "synthesis", "metrics: [mae]\n")
    (tmp_path / "older").mkdir()
    save(truth / "c1.mha", RAMP)
    save(entry / "c1.mha", RAMP + 40)
    save(tmp_path / "older/c1.mha", RAMP + 5)
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        address = cluster.scheduler_address
        line = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--host", "127.0.0.1", "--no-nanny"]
        line += [
            "--nthreads",
            "1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
            "--local-directory",
            tmp_path,
        ]
        mount = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
        worker = subprocess.Popen(["unshare", "-rm", "sh", "-c", mount, "sh", tmp_path / "older", entry, *line])
        try:
            run = evaluate(entry, truth, "--scheduler", address)
        finally:
            worker.kill()
            worker.wait()
    assert run.returncode == 4 or json.loads((tmp_path / "result/metrics.json").read_text())["MAE"] == 40


def test_an_unclosed_quote_does_not_drop_references(tmp_path):
    """The rows after it vanished from the test set: AUROC 1.0 on three cases instead of 0.3889 on six."""
    labels = 'case,y,note\na,0,ok\nb,1,ok\nc,0,"5 mm\nd,1,ok\ne,1,ok\nf,0,ok\n'
    predictions = "case,probability\na,0.1\nb,0.9\nc,0.2\nd,0.1\ne,0.1\nf,0.9\n"
    truth, entry = tables(tmp_path, labels, predictions, "labels: [y]\n")
    result = scores_or_refusal(entry, truth)
    assert result is None or result.metrics["AUROC"] == 0.3889


def test_a_missing_label_does_not_become_a_class(tmp_path):
    """One NA among 0 and 1 made the task multi-class, with no notice: BalancedAccuracy 0.6667 for a perfect entry."""
    truth, entry = tables(
        tmp_path, "case,y\na,0\nb,1\nc,NA\nd,1\n", "case,class\na,0\nb,1\nc,0\nd,1\n", "metrics: [balanced_accuracy]\n"
    )
    result = scores_or_refusal(entry, truth)
    assert result is None, result


@pytest.mark.parametrize(
    "labels", ["case;cdr\na;0\nb;0,5\nc;1\nd;0,5\n", "case,cdr\na,0\nb,0.5\nc,1\nd,0.50\n"], ids=["comma", "zero"]
)
def test_a_fractional_grade_is_one_class_however_it_is_spelt(tmp_path, labels):
    """0,5 and 0.50 were other classes than 0.5, so a perfect entry got Accuracy 0.5 and, with no notice, 0.75."""
    truth, entry = tables(
        tmp_path, labels, "case,class\na,0\nb,0.5\nc,1\nd,0.5\n", "metrics: [accuracy]\non_missing: worst\n"
    )
    assert scanjudge.evaluate(entry, truth).metrics["Accuracy"] == 1


def test_a_no_break_space_does_not_split_a_group(tmp_path):
    """One centre became two groups that print alike."""
    truth, entry = tables(tmp_path, LABELS, PROBABILITIES)
    (truth / "groups.csv").write_text(
        "case,centre\na,St Mary\nb,St Mary\nc,St\u00a0Mary\nd,St\u00a0Mary\n", encoding="utf-8"
    )
    assert len(scanjudge.evaluate(entry, truth).tasks["t"].groups) == 1


def test_the_spread_does_not_overwrite_a_labels_key(tmp_path):
    """With a label called std, AUROC_std held the spread of AUROC, 0.1453, instead of that label's 0.75."""
    labels, predictions = (
        "case,std,hiv\na,0,1\nb,1,0\nc,0,0\nd,1,1\n",
        "case,std,hiv\na,.1,.9\nb,.9,.1\nc,.6,.1\nd,.4,.9\n",
    )
    truth, entry = tables(tmp_path, labels, predictions, "metrics: [auroc]\nspread: true\n")
    result = scores_or_refusal(entry, truth)
    assert result is None or result.metrics["AUROC_std"] == 0.75


# Sound input that is refused


@pytest.mark.parametrize("pattern", ["valid_{}_a_1.nii.gz", "img{}.png", "patient{}/study1"])
def test_groups_take_the_ids_of_the_labels(tmp_path, pattern):
    """With the same ids in both tables: exit 4, `4 cases without a row` or `a case has two rows`."""
    ids = [pattern.format(n) for n in range(4)]
    labels = "case,y\n" + "".join(f"{case},{n % 2}\n" for n, case in enumerate(ids))
    predictions = "case,probability\n" + "".join(f"{case},0.{n + 1}\n" for n, case in enumerate(ids))
    truth, entry = tables(tmp_path, labels, predictions)
    (truth / "groups.csv").write_text("case,site\n" + "".join(f"{case},{'AB'[n // 2]}\n" for n, case in enumerate(ids)))
    assert [len(group.cases) for group in scanjudge.evaluate(entry, truth).tasks["t"].groups] == [2, 2]


# Memory and time


@pytest.mark.parametrize("form", ["csv", "json"])
def test_a_small_wide_table_is_refused_within_memory(tmp_path, form):
    """A CSV of 0.7 MB and a JSON of 8 MB were padded to rows x columns: exit 1, `ran out of memory`."""
    truth, entry = tables(tmp_path, LABELS, "")
    (entry / "predictions.csv").unlink()
    if form == "csv":
        text = "case,probability," + ",".join(f"x{n}" for n in range(20_000)) + "\n"
        text += "".join(f"c{n},0.5\n" for n in range(50_000))
    else:
        text = json.dumps({"first": {f"x{n}": 0 for n in range(990)}} | {f"c{n}": 0.5 for n in range(500_000)})
    (entry / f"predictions.{form}").write_text(text)
    run = evaluate(entry, truth, limits=[(resource.RLIMIT_AS, int(1.5 * GIB))])
    assert run.returncode == 3, run.stderr[-300:]


def test_a_whole_slide_instance_map_fits_in_6_gb(tmp_path):
    """20,000 x 20,000 pixels and 250,000 nuclei, in a TIFF of 14 MB: exit 1, `ran out of memory`."""
    import tifffile

    truth, entry = task(tmp_path, "segmentation", "extends: nucleus_instance_2d\n")
    nucleus = np.zeros((40, 40), np.uint32)
    nucleus[4:18, 4:18] = 1
    ids = np.kron(np.arange(1, 101, dtype=np.uint32).reshape(10, 10), nucleus)
    tiles = (ids + (ids > 0) * np.uint32(100 * n) for n in range(2500))
    options = {"shape": (20_000, 20_000), "dtype": "u4", "tile": (400, 400), "compression": "zlib"}
    tifffile.imwrite(truth / "c1.tif", tiles, compressionargs={"level": 1}, **options)
    shutil.copy(truth / "c1.tif", entry)
    run = evaluate(entry, truth, limits=[(resource.RLIMIT_AS, 6 * GIB)])
    assert run.returncode == 0, run.stderr[-300:]


def test_one_split_lesion_needs_no_matrix_of_all_pairs(tmp_path):
    """9,801 lesions, one with two candidates: a dense matrix of all pairs, and SIGABRT under a cap of 1.5 GB."""
    truth, entry = task(tmp_path, "detection", "metrics: [ap]\n")
    cell = np.zeros((8, 8), np.uint8)
    cell[1:6, 1:6] = 1
    lesions = np.tile(cell, (99, 99))
    found = lesions * np.float32(0.5)
    save(truth / "c1.mha", lesions)
    save(entry / "c1.mha", found)
    cap = [(resource.RLIMIT_AS, int(1.5 * GIB))]
    assert evaluate(entry, truth, limits=cap).returncode == 0
    found[:8, 3] = 0
    save(entry / "c1.mha", found)
    run = evaluate(entry, truth, limits=cap)
    assert run.returncode == 0, run.stderr[-300:]


# Faults of the machine


def test_a_refused_zip_in_a_zip_leaves_no_copy(tmp_path):
    """The whole inner zip stayed in TMPDIR after exit 3."""
    truth, _ = task(tmp_path, "segmentation", ONE_LABEL)
    save(truth / "c1.mha", cube())
    save(truth / "c2.mha", cube())
    inner = io.BytesIO()
    with zipfile.ZipFile(inner, "w") as archive:
        archive.write(truth / "c1.mha", "c1.mha")
    with zipfile.ZipFile(tmp_path / "entry.zip", "w") as archive:
        archive.writestr("inner.zip", inner.getvalue())
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    assert evaluate(tmp_path / "entry.zip", truth, env={"TMPDIR": str(scratch)}).returncode == 3
    assert not list(scratch.iterdir())


def test_no_room_for_the_copy_of_an_mhd_is_explained(tmp_path):
    """A traceback and `Internal error (OSError)`; the same on a full tmpfs."""
    truth, entry = task(tmp_path, "segmentation", ONE_LABEL)
    save(truth / "c1.mha", cube((100, 200, 200)))
    save(entry / "c1.mhd", cube((100, 200, 200)))
    run = evaluate(entry, truth, limits=[(resource.RLIMIT_FSIZE, 1 << 20)])
    assert "Internal error" not in run.stderr and run.returncode in (0, 4), run.stderr[-200:]


def test_damaged_compiled_kernels_are_made_again(tmp_path):
    """With the stored files emptied, the run ended with exit 1 and the one word `Aborted.`"""
    truth, entry = task(tmp_path, "synthesis", "metrics: [ssim]\n")
    save(truth / "c1.mha", RAMP)
    save(entry / "c1.mha", RAMP)
    env = {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    assert evaluate(entry, truth, env=env).returncode == 0
    stored = list((tmp_path / "kernels").glob("*.kernel"))
    assert stored
    for path in stored:
        path.write_bytes(b"")
    run = evaluate(entry, truth, env=env)
    assert run.returncode == 0, run.stderr[-200:]


MODEL_WITH_A_LOG = """
import os, pathlib, time

class Model:
    calls = 0

    def predict_batch(self, images):
        self.calls += 1
        with open("run.log", "a") as log:
            log.write("batch\\n")
        if self.calls == 18 and "PAUSE" in os.environ:
            pathlib.Path(os.environ["PAUSE"]).touch()
            time.sleep(60)
        return images.mean(axis=(1, 2, 3)) / 255

def load():
    return Model()
"""


def test_predict_resumes_after_a_kill_when_the_model_keeps_a_log(tmp_path):
    """models.md says that it resumes, as it does after SIGTERM. After SIGKILL all four saved files were set aside."""
    data, model, pause = tmp_path / "data", tmp_path / "model", tmp_path / "pause"
    (data / "breastmnist").mkdir(parents=True)
    model.mkdir()
    (model / "predictor.py").write_text(MODEL_WITH_A_LOG)
    labels = np.array([[0], [1]] * 4, np.uint8)
    images = np.ones((8, 224, 224), np.uint8) * (60 + 130 * labels[:, :, None])
    np.savez_compressed(data / "breastmnist_224.npz", test_images=images, test_labels=labels)
    for name in scanjudge.list_corruptions("breastmnist"):
        arrays = {"test_images": np.tile(images, (5, 1, 1)), "test_labels": np.tile(labels, (5, 1))}
        np.savez_compressed(data / f"breastmnist/{name}.npz", **arrays)
    arguments = ["predict", model, "--benchmark", "medmnist_c", "--data-root", data, "--output", tmp_path / "result"]
    first = subprocess.Popen([sys.executable, "-m", "scanjudge", *arguments], env={**os.environ, "PAUSE": str(pause)})
    while first.poll() is None and not pause.exists():
        time.sleep(0.05)
    first.send_signal(signal.SIGKILL)
    first.wait()
    assert len(list((tmp_path / "result/predictions").rglob("*.npy"))) == 4
    assert "4 of 8 predictions were already saved" in command(*arguments).stderr


def test_a_killed_runs_scratch_folder_is_removed_by_the_next(tmp_path):
    """After SIGKILL a hidden .scanjudge-* folder stayed in the output for good."""
    plugin = (
        "import os, signal\n"
        "@metric('synthesis', key='One', higher_is_better=True)\n"
        "def one(pair):\n"
        "    if 'DIE' in os.environ:\n"
        "        os.kill(os.getpid(), signal.SIGKILL)\n"
        "    return 1.0\n"
    )
    truth, entry = task(tmp_path, "synthesis", "metrics: [one]\n", plugin)
    save(truth / "c1.mha", RAMP)
    save(entry / "c1.mha", RAMP)
    assert evaluate(entry, truth, env={"DIE": "1"}).returncode == -signal.SIGKILL
    assert evaluate(entry, truth).returncode == 0
    assert not list((tmp_path / "result").glob(".scanjudge-*"))


@pytest.mark.parametrize("value", ["LEFT_OUT", "10**400"])
def test_an_unusable_value_of_a_classification_plugin_is_named(tmp_path, value):
    """A TypeError escaped, which the command calls an internal error, instead of exit 4 with the metric's name."""
    plugin = f"@metric('classification', key='Own', higher_is_better=True)\ndef own(answers):\n    return {value}\n"
    truth, entry = tables(tmp_path, LABELS, PROBABILITIES, "metrics: [own]\n", plugin)
    with pytest.raises(scanjudge.ChallengeError, match="own"):
        scanjudge.evaluate(entry, truth)
