"""Bundles and the predictor.py contract, from Python and from the command line."""

import json
import shutil
import subprocess
import sys
import textwrap

import nibabel as nib
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import scanjudge as sj
from scanjudge.inference import BatchedSlicePredictor, PredictorError, ZeroPredictor, load_predictor
from support import (
    SHARED,
    TOY_AFFINE,
    command,
    is_gone,
    needs_real_data,
    read_json,
    reorder,
    run,
    save,
    toy_pair,
    wait_for,
    write_brats,
)

GLIOMA = "glioma_wt_tc_et"
REFERENCE, PREDICTION = toy_pair()
CLEAN = {"Dice_WT": 0.5545, "HD95_ET": 2.752}
PRELUDE = "import os, signal, subprocess, sys, time\nimport numpy as np\n"


class Function:
    def __init__(self, predict):
        self.predict = predict


def second_channel(image):
    return image[1].astype(int)


@pytest.fixture
def data(tmp_path):
    return write_brats(tmp_path / "data")


def write_model(folder, predict="return image[1].astype(int)", top=""):
    folder.mkdir(exist_ok=True)
    body = textwrap.indent(textwrap.dedent(predict), " " * 8)
    (folder / "predictor.py").write_text(
        f"{PRELUDE}{top}\nclass Model:\n    def predict(self, image):\n{body}\ndef load():\n    return Model()\n"
    )
    return folder


def predict(model, data, *more, **options):
    return run(
        "predict", model, "--benchmark", GLIOMA, "--data-root", data, "--output", data.parent / "out", *more, **options
    )


def assert_clean(metrics):
    assert {key: metrics[key] for key in CLEAN} == CLEAN


def test_metadata_needs_no_data_and_no_heavy_import():
    code = """
import sys, scanjudge as sj
bm = sj.load_benchmark("glioma_wt_tc_et")
heavy = {"torch", "nibabel", "numba"} & set(sys.modules)
print([bm.task_id, bm.modality, bm.anatomy, bm.regions, bm.metrics, bm.mode], heavy)"""
    expected = [GLIOMA, "MRI", "brain", {"WT": [1, 2, 3], "TC": [1, 3], "ET": [3]}, ["dice", "hd95"], "3d_volumetric"]
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{expected} set()\n"


def test_a_bundle_of_ones_own(data, tmp_path):
    folder = shutil.copytree(sj.load_benchmark(GLIOMA).folder, tmp_path / "mine")
    (folder / "task.yaml").write_text("task: {modality: MRI}")
    with pytest.raises(FileNotFoundError, match="manifest"):
        _ = sj.load_benchmark(folder).test
    shutil.move(data / "manifest_test.json", folder)
    bm = sj.load_benchmark(folder)
    assert (bm.task_id, bm.train, bm.test) == ("mine", ["c"], ["a", "b"])
    report = bm.evaluate(ZeroPredictor(), data_root=data, split="train")
    assert report.per_case["c"]["ET"] == report.macro["WT"] == report.headline == {"dice": 0, "hd95": pytest.approx(38)}
    assert repr(report).splitlines()[-1].split() == ["headline", "0.0000", "38.0000"]
    (folder / "task.yaml").write_text("task: {mode: 4d_tracking}")
    with pytest.raises(NotImplementedError, match="4d_tracking"):
        sj.load_benchmark(folder).evaluate(ZeroPredictor(), data)


def test_errors_come_before_any_inference(data):
    bm, never = sj.load_benchmark(GLIOMA), Function(lambda _: pytest.fail("inference started"))
    with pytest.raises(ValueError, match="Unknown benchmark"):
        sj.load_benchmark("glioma")
    with pytest.raises(ValueError, match="Unknown split"):
        bm.evaluate(never, data, split="val")
    for name, message in (("b/b-seg.nii.gz", "b-seg"), ("b/b-t2f.nii.gz", "b-t2f"), ("manifest_test.json", "manifest")):
        (data / name).unlink()
        with pytest.raises(FileNotFoundError, match=message):
            bm.evaluate(never, data)


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha"])
def test_the_image_is_in_native_voxel_order(suffix, tmp_path):
    turned, seen = reorder(PREDICTION, TOY_AFFINE, (2, 0, 1), (1, 0, 1)), []
    data = write_brats(tmp_path / "data", reorder(REFERENCE, TOY_AFFINE, (2, 0, 1), (1, 0, 1))[0], *turned, suffix)
    report = sj.load_benchmark(GLIOMA).evaluate(
        Function(lambda i: seen.append(i) or second_channel(i)), data, output=tmp_path / "out"
    )
    assert_clean(report.metrics)
    assert seen[0].dtype == np.float32
    assert np.array_equal(seen[0], [turned[0] * 0 + 10, turned[0], turned[0] * 0 + 30, turned[0] * 0 + 40])
    assert np.allclose(nib.load(tmp_path / "out/predictions/a.nii.gz").affine, turned[1])


@pytest.mark.parametrize("layout", ["nnunet", "decathlon", "own"])
def test_layouts_for_models_and_for_files(layout, tmp_path):
    data, channels = tmp_path / "data", [REFERENCE * 0, PREDICTION]
    save(data / "labelsTs/case_0007.nii.gz", REFERENCE)
    (data / "manifest_test.json").write_text('{"train": [], "test": ["case_0007"]}')
    if layout == "decathlon":
        save(data / "imagesTs/case_0007.nii.gz", np.stack(channels, axis=-1))
    for n, channel in enumerate(channels * (layout != "decathlon")):
        save(data / f"imagesTs/case_0007_{n:04}.nii.gz", channel)
    own = {"channels": ["imagesTs/{case}_0000.nii.gz", "imagesTs/{case}_0001"], "label": "labelsTs/{case}.nii.gz"}
    for templates in (own if layout == "own" else layout, None):
        report = sj.load_benchmark(GLIOMA).evaluate(
            Function(second_channel), data, templates=templates, output=tmp_path / "out"
        )
        assert_clean(report.metrics)
    assert sj.evaluate(tmp_path / "out/predictions", data, benchmark=GLIOMA).metrics == report.metrics


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (PREDICTION.T, "transposed .found 12x20x24, expected 24x20x12.*Transpose"),
        (PREDICTION[None], "channel axis.*argmax"),
        (np.eye(4)[PREDICTION], "channel axis"),
        (PREDICTION[::2], "another shape.*Resample"),
        (PREDICTION / 4, "probabilities.*argmax"),
        (PREDICTION * 2, "outside the task .found 4, 6"),
        (None, "did not return an array.*NoneType"),
    ],
)
def test_wrong_results(result, message, data):
    with pytest.raises(PredictorError, match=f"a: .*{message}"):
        sj.load_benchmark(GLIOMA).evaluate(Function(lambda _: result), data)


TORCH_MODEL = """
import torch
from network import build
class Model:
    def predict(self, image):
        layer = build()
        layer.load_state_dict(torch.load("weights/layer.pt"))
        return layer(torch.from_numpy(image))[0].round().long()
def load():
    return Model()
"""
BATCHED_MODEL = """
from scanjudge.inference import BatchedSlicePredictor
class Model(BatchedSlicePredictor):
    def infer_batch(self, batch):
        assert len(batch) <= 5 and batch[0].shape == (4, 24, 20)
        return [unit[1].astype(int) for unit in batch]
def load():
    return Model()
"""


@pytest.mark.parametrize("kind", ["duck", "torch", "batched"])
def test_models_from_python_and_from_the_command_line(kind, data, tmp_path, monkeypatch):
    model = write_model(tmp_path / "model", "print('chatter'); os.write(1, b'more'); return image[1].astype(int)")
    if kind != "duck":
        (model / "predictor.py").write_text(TORCH_MODEL if kind == "torch" else BATCHED_MODEL)
    (model / "network.py").write_text("import torch\nbuild = lambda: torch.nn.Conv3d(4, 1, 1, bias=False)")
    (model / "weights").mkdir()
    torch.save({"weight": torch.tensor([0.0, 1, 0, 0]).view(1, 4, 1, 1, 1)}, model / "weights/layer.pt")
    monkeypatch.setenv("BATCH_SIZE", "5")
    assert_clean(sj.load_benchmark(GLIOMA).evaluate(load_predictor(model), data).metrics)
    done = predict(model, data)
    assert done.returncode == 0, done.stderr
    assert "chatter" not in done.stdout
    assert_clean(read_json(tmp_path / "out/metrics.json"))


def test_two_models_do_not_share_sibling_modules(tmp_path):
    for value in (1, 2):
        model = write_model(tmp_path / str(value), "return VALUE", "from sibling import VALUE")
        (model / "sibling.py").write_text(f"VALUE = {value}")
        assert load_predictor(model).predict(None) == value


def test_batches_halve_until_they_fit():
    class Model(BatchedSlicePredictor):
        def infer_batch(self, batch):
            if len(batch) > self.fits:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return torch.from_numpy(np.stack(batch))[:, 0]

    model = Model(batch_size=8)
    model.fits = 3
    assert np.array_equal(model.predict(PREDICTION[None]), PREDICTION)
    assert model.batch_size == 2
    model.fits = 0
    with pytest.raises(RuntimeError, match="even at batch size 1"):
        model.predict(PREDICTION[None])


HELPER = "open('../pids', 'a').write(f'{os.getpid()} {subprocess.Popen([\"sleep\", \"600\"]).pid} ')"


@pytest.mark.parametrize(
    ("body", "top", "message"),
    [
        (
            "raise KeyError('boom')",
            "",
            "a: the predictor raised an exception (KeyError: 'boom'; in predictor.py, line 6)",
        ),
        ("time.sleep(600)", "", "a: the predictor ran past its time limit (1 s)"),
        ("sys.exit(0)", "", "a: the predictor exited (sys.exit(0))"),
        ("os._exit(7)", "", "a: the predictor exited (exit code 7)"),
        ("input()", "", "EOFError"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "", "lack of memory, even at batch size 1"),
        (
            "pass",
            "; import absent_module",
            "predictor.py: while loading, the predictor raised an exception (ModuleNotFoundError",
        ),
    ],
)
def test_a_misbehaving_predictor(body, top, message, data, tmp_path):
    done = predict(
        write_model(tmp_path / "model", body, HELPER + top), data, "--timeout", 1, "--batch-size", 2, timeout=120
    )
    assert done.returncode == 3
    assert message in done.stderr.splitlines()[-1]
    assert wait_for(lambda: all(is_gone(int(pid)) for pid in (tmp_path / "pids").read_text().split()))
    assert not (tmp_path / "out/metrics.json").exists()


def test_no_process_outlives_a_killed_driver(data, tmp_path):
    model, pids = write_model(tmp_path / "model", "time.sleep(600)", HELPER), tmp_path / "pids"
    with subprocess.Popen(
        command("predict", model, "--benchmark", GLIOMA, "--data-root", data, "--output", tmp_path / "out")
    ) as driver:
        wait_for(lambda: pids.exists() and pids.read_text())
        driver.kill()
    assert wait_for(lambda: all(is_gone(int(pid)) for pid in pids.read_text().split()))


def test_retry_at_half_the_batch_after_a_kill(data, tmp_path):
    body = "if int(os.environ['BATCH_SIZE']) > 4: os.kill(os.getpid(), signal.SIGKILL)\nreturn image[1].astype(int)"
    done = predict(write_model(tmp_path / "model", body), data, env={"BATCH_SIZE": 16})
    assert done.returncode == 0, done.stderr
    assert [line[-12:] for line in done.stderr.splitlines() if "trying again" in line] == [
        "BATCH_SIZE=8",
        "BATCH_SIZE=4",
    ]


def test_a_run_resumes_unless_the_model_or_the_image_changed(data, tmp_path):
    body = """
        with open('calls.log', 'a') as log: log.write('x')
        assert os.path.getsize('calls.log') != 2
        return image[1].astype(int)"""
    model = write_model(tmp_path / "model", body)
    assert [predict(model, data).returncode for _ in range(3)] == [3, 0, 0]
    assert (model / "calls.log").read_text() == "xxxxx"  # each rerun repeats one saved case
    save(data / "b/b-t1c.nii.gz", REFERENCE)
    assert predict(model, data).returncode == 0
    assert (model / "calls.log").read_text() == "xxxxxxx"
    assert read_json(tmp_path / "out/metrics.json")["Dice_ET"] == 0.55
    assert predict(write_model(model, "return np.zeros(image.shape[1:], bool)"), data).returncode == 0
    assert read_json(tmp_path / "out/metrics.json")["Dice"] == 0
    assert (tmp_path / "out/predictions.previous/b.nii.gz").exists()


def test_a_failed_case_can_take_the_worst_values(data, tmp_path):
    model = write_model(
        tmp_path / "model", "if not os.path.exists('../seen'): os.mkdir('../seen'); os._exit(1)\nreturn image[1]"
    )
    assert predict(model, data, "--on-missing", "worst").returncode == 0
    assert read_json(tmp_path / "out/metrics.json")["FailedCases"] == 1


def test_predicting_needs_no_labels(data, tmp_path):
    images = shutil.copytree(data, tmp_path / "images", ignore=shutil.ignore_patterns("*-seg*"))
    assert predict(write_model(tmp_path / "model"), images, "--no-score").returncode == 0
    assert_clean(sj.evaluate(tmp_path / "out/predictions", data, benchmark=GLIOMA).metrics)


def test_a_hub_repository_at_a_pinned_revision(data, tmp_path):
    """The repository is laid out in a hub cache of its own, and the real client resolves it from there."""
    commit = "0123456789abcdef" * 2 + "01234567"
    (snapshots := tmp_path / "hub/models--lab--model/snapshots").mkdir(parents=True)
    write_model(snapshots / commit)
    offline = {"HF_HUB_CACHE": tmp_path / "hub", "HF_HUB_OFFLINE": 1}
    assert predict("lab/model", data, "--revision", "main", env=offline).returncode == 2
    assert predict("lab/model", data, "--revision", "f" * 40, env=offline).returncode == 3
    assert predict("lab/model", data, "--revision", commit, env=offline).returncode == 0
    assert_clean(read_json(tmp_path / "out/metrics.json"))


@needs_real_data
def test_stored_predictions_give_the_containers_scores(tmp_path):
    cases, real = ["glioma_enhancing", "glioma_false_et", "glioma_no_et"], SHARED / "segmentation/real"
    for folder in ("input", *(f"data/{case}" for case in cases)):
        (tmp_path / folder).mkdir(parents=True)
    for case in cases:
        shutil.copy(real / case / "prediction.nii.gz", tmp_path / f"input/{case}.nii.gz")
        for kind in ("t1n", "t1c", "t2w", "t2f", "seg"):
            shutil.copy(real / case / "reference.nii.gz", tmp_path / f"data/{case}/{case}-{kind}.nii.gz")
    (tmp_path / "data/manifest_test.json").write_text(json.dumps({"test": cases}))
    stored = (np.asarray(nib.load(real / case / "prediction.nii.gz").dataobj) for case in cases)
    report = sj.load_benchmark(GLIOMA).evaluate(Function(lambda _: next(stored)), tmp_path / "data")
    assert (
        run(
            "--input",
            tmp_path / "input",
            "--ground-truth",
            tmp_path / "data",
            "--benchmark",
            GLIOMA,
            "--output",
            tmp_path / "out",
        ).returncode
        == 0
    )
    assert report.metrics == read_json(tmp_path / "out/metrics.json")
    assert report.per_case == read_json(tmp_path / "out/details.json")["tasks"][GLIOMA]["per_case"]


MEDOTTER_BUNDLES = (
    *("abdominal_multiorgan_ct", GLIOMA, "histopath_nucleus_seg", "liver_lesion_ct"),
    *("nucleus_instance_2d", "nucleus_instance_3d", "thoracic_lesion_ct"),
)


def test_a_kind_that_runs_no_model_says_so(data):
    with pytest.raises(NotImplementedError, match=r"of the kind synthesis.*use `scanjudge evaluate`"):
        sj.load_benchmark("synthrad2023").evaluate(ZeroPredictor(), data)


def test_every_bundle_has_metadata():
    assert all(sj.load_benchmark(name).mode for name in sj.list_benchmarks())
    assert all(sj.load_benchmark(name).label_convention for name in MEDOTTER_BUNDLES)


@pytest.mark.parametrize("name", MEDOTTER_BUNDLES)
def test_each_bundle_is_scored(name, tmp_path):
    """Every label or object is a bar of eight voxels, of which the predictor finds six."""
    bm = sj.load_benchmark(name)
    values = [40, 7, 300] if "instance" in bm.mode else [255] if bm.mode == "2d" else list(bm.label_space)[1:]
    reference = np.zeros((30, 10, 5) if bm.mode.startswith("3d") else (30, 10), np.uint16)
    for n, value in enumerate(values):
        reference.reshape(30, 10, -1)[2 * n, 1:9, 0] = value
    image = reference.copy()
    image[:, 7:] = 0
    for path, array in ((tmp_path / "labelsTs/x", reference), (tmp_path / "imagesTs/x", image)):
        path.parent.mkdir()
        if bm.mode == "3d_volumetric":
            save(path.with_suffix(".nii.gz"), array)
        elif bm.mode == "3d_instance":
            tifffile.imwrite(path.with_suffix(".tif"), array, photometric="minisblack")
        else:
            picture = Image.fromarray(array)
            (picture.convert("L").convert("RGB") if array is image and bm.mode == "2d" else picture).save(
                path.with_suffix(".png")
            )
    (tmp_path / "manifest_test.json").write_text('{"test": ["x"]}')
    shapes = []
    report = bm.evaluate(Function(lambda given: shapes.append(given.shape) or given[0].astype(int)), tmp_path)
    assert shapes == [(3 if bm.mode == "2d" else 1, *reference.shape)]
    expected = {"dice": 12 / 14, "iou": 6 / 8, "pq": 6 / 8}
    assert list(report.macro) == list(bm.regions)
    for scores in report.macro.values():
        assert list(scores) == bm.metrics
        assert all(scores[metric] == pytest.approx(expected[metric]) for metric in set(scores) - {"hd95"})
        assert 1 < scores.get("hd95", 2) <= 2


CACHING_MODEL = """
os.makedirs('{folder}', exist_ok=True)
if not os.path.exists('{folder}/weights.npy'):
    np.save('{folder}/weights.npy', 1)
FACTOR = np.load('{folder}/weights.npy')
"""


@pytest.mark.parametrize("folder", ["cache", ".cache"])
def test_weights_that_the_model_wrote_are_part_of_it(folder, data, tmp_path):
    body = "open('../calls', 'a').write('x')\nreturn image[1].astype(int) * FACTOR"
    model = write_model(tmp_path / "model", body, CACHING_MODEL.format(folder=folder))

    def dice():
        report = sj.load_benchmark(GLIOMA).evaluate(model, data, output=tmp_path / "out", workers=1)
        return report.metrics["Dice_WT"], len((tmp_path / "calls").read_text())

    assert [dice(), dice()] == [(0.5545, 2), (0.5545, 3)]
    np.save(model / folder / "weights.npy", 0)
    assert dice() == (0, 5)


def test_weights_replaced_during_a_run_do_not_pass_for_those_that_were_loaded(data, tmp_path):
    body = "np.save('weights.npy', 0)\nreturn image[1].astype(int) * FACTOR"
    model = write_model(tmp_path / "model", body, "FACTOR = np.load('weights.npy')")
    np.save(model / "weights.npy", 1)
    runs = [sj.load_benchmark(GLIOMA).evaluate(model, data, output=tmp_path / "out", workers=1) for _ in range(2)]
    assert [report.metrics["Dice_WT"] for report in runs] == [0.5545, 0]
