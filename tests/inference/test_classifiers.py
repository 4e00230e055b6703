"""`predict` runs a classifier over MedMNIST-C's image files."""

import re
import shutil
import textwrap
import zipfile

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import scanjudge as sj
from scanjudge.inference import PredictorError
from scanjudge.inference.run import predict
from scanjudge.io.source import Source
from scanjudge.kinds.medmnist_c.datasets import DATASETS, alexnet_errors, list_corruptions
from scanjudge.kinds.medmnist_c.published import ImageFile
from scanjudge.metrics.robustness import be
from support import ROOT, SHARED, needs_real_data, read_json, run, write_task

BREAST, RETINA, CHEST = "breastmnist", "retinamnist", "chestmnist"
IMAGES = 6


def write_dataset(root, dataset, save=np.savez_compressed):
    """Each image's first row spells out its scores, in its last channel. Returns the labels and the scores."""
    own, rng = DATASETS[dataset], np.random.default_rng(0)
    labels = np.arange(IMAGES)[:, None] % own.classes
    if own.multi_label:
        labels = (labels + np.arange(own.classes)) % 2
    (root / dataset).mkdir(parents=True)
    scores = {}
    for part in own.conditions:
        times = 1 if part == "clean" else 5
        votes = rng.integers(1, 256, (times * IMAGES, own.classes))
        images = np.zeros((len(votes), 224, 224, 3 if dataset == RETINA else 1), np.uint8)
        images[:, 0, : own.classes, -1] = votes
        path = root / (f"{dataset}_224" if part == "clean" else f"{dataset}/{part}")
        save(path, test_images=images.squeeze(), test_labels=np.tile(labels, (times, 1)).astype(np.uint8))
        scores[part] = votes.astype(np.float32) / 256
    return labels, scores


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    root = tmp_path_factory.mktemp("medmnist")
    return root, {dataset: write_dataset(root, dataset) for dataset in (BREAST, RETINA)}


@pytest.fixture
def data(written, tmp_path):
    return shutil.copytree(written[0], tmp_path / "data")


class Reader:
    def __init__(self, classes=2, change=lambda scores: scores):
        self.classes, self.change, self.shapes = classes, change, []

    def predict(self, image):
        assert (image.dtype, image.flags.c_contiguous) == (np.float32, True)
        self.shapes.append(image.shape)
        return self.change(image[-1, 0, : self.classes] / 256)


class BatchReader(Reader):
    def predict_batch(self, images):
        self.shapes.append(images.shape)
        return self.change(images[:, -1, 0, : self.classes] / 256)


MODEL = """
    import os
    class Model:
        def __init__(self, classes):
            self.classes = classes
        def predict_batch(self, images):
            with open('calls.log', 'a') as log:
                log.write('x' * len(images))
            if os.path.exists('../fail') and os.path.getsize('calls.log') > 40:
                os._exit(1)
            return images[:, -1, 0, : self.classes] / 256
    def load(dataset, seed=None):
        with open('loads.log', 'a') as log:
            log.write(f'{dataset} {seed};')
        return Model({'breastmnist': 2, 'retinamnist': 5}[dataset])
"""


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/predictor.py").write_text(textwrap.dedent(MODEL))
    return tmp_path / "model"


def evaluate(predictor, data, dataset=BREAST, **options):
    return sj.load_benchmark("medmnist_c").evaluate(predictor, data, dataset=dataset, workers=1, **options)


def true_be(written, dataset):
    return be(*written[1][dataset], alexnet_errors(dataset))


@pytest.mark.parametrize(("dataset", "channels"), [(BREAST, 1), (RETINA, 3), (CHEST, 1)])
@pytest.mark.parametrize("kind", [Reader, BatchReader])
def test_every_image_reaches_the_model_in_order(dataset, channels, kind, tmp_path):
    labels, scores = write_dataset(tmp_path / "data", dataset, np.savez)
    classifier = kind(DATASETS[dataset].classes)
    report = evaluate(classifier, tmp_path / "data", (), output=tmp_path / "out", batch_size=7)
    for part, expected in scores.items():
        assert np.array_equal(np.load(tmp_path / f"out/predictions/{dataset}/{part}.npy"), expected)
    batches = [(), ()] if kind is Reader else [(6,), (7,)]
    assert classifier.shapes[:2] == [(*batch, channels, 224, 224) for batch in batches]
    assert report.headline["be"] == report.macro[dataset]["be"]
    assert report.headline["be"] == pytest.approx(be(labels, scores, alexnet_errors(dataset)))
    assert repr(report).splitlines()[1].split() == ["be", "rbe", "auc", "auc_corrupted"]
    shutil.rmtree(tmp_path / "data")


@pytest.mark.parametrize("size", [1, 7, 30, 64])
def test_stacks_of_any_size_give_the_whole_array(size, tmp_path):
    images = np.random.default_rng(0).integers(256, size=(30, 224, 224, 3), dtype=np.uint8)
    np.savez(tmp_path / "a.npz", train_images=images[:2], test_images=images)
    stacks = list(ImageFile.read_header(Source.of(tmp_path / "a.npz")).stacks(size))
    assert max(map(len, stacks)) == min(size, 30)
    assert np.array_equal(np.concatenate(stacks), images.transpose(0, 3, 1, 2))


def test_a_model_for_each_dataset_resumes_and_adds_up_its_seeds(model, data, written, tmp_path):
    out, rows = tmp_path / "out", IMAGES * (2 + 5 * (len(list_corruptions(BREAST)) + len(list_corruptions(RETINA))))

    def images_run():
        return len((model / "calls.log").read_text())

    (tmp_path / "fail").touch()
    with pytest.raises(PredictorError, match="breastmnist/jpeg_compression: the predictor exited"):
        predict(model, "medmnist_c", data, out, seed=0)
    (tmp_path / "fail").unlink()
    wasted = images_run() - 6 * IMAGES  # the clean images and one corruption were saved
    repeated = 5 * IMAGES  # one call for each dataset that resumes
    first = predict(model, "medmnist_c", data, out, seed=0, workers=1).scores
    assert images_run() == wasted + rows + repeated
    assert [first[f"BE_{name}"] for name in written[1]] == pytest.approx([true_be(written, n) for n in written[1]])
    assert predict(model, "medmnist_c", data, out, seed=0, workers=1).scores == first
    assert (model / "loads.log").read_text() == "breastmnist 0;" + 2 * "breastmnist 0;retinamnist 0;"

    blurred = dict(np.load(data / "breastmnist/pixelate.npz"))
    blurred["test_images"][:, -1] = 1
    np.savez(data / "breastmnist/motion_blur.npz", **blurred)
    changed = predict(model, "medmnist_c", data, out, seed=0, workers=1)
    assert images_run() == wasted + rows + 5 * repeated + 5 * IMAGES
    assert changed.scores["BE_breastmnist"] != first["BE_breastmnist"]

    # Seed 1 of one dataset is scored alone with seed 0, until the other dataset has it too.
    partial = predict(Reader(change=np.flip), "medmnist_c", data, out, seed=1, dataset="BreastMNIST", workers=1)
    assert list(partial.tasks["medmnist_c"].cases.values) == ["breastmnist_seed0", "breastmnist_seed1"]
    whole = predict(Reader(5), "medmnist_c", data, out, seed=1, dataset=[RETINA], workers=1)
    assert len(whole.tasks["medmnist_c"].cases.values) == 4
    assert whole.scores == sj.evaluate(out / "predictions", data, benchmark="medmnist_c", workers=1).scores
    with pytest.raises(sj.UsageError, match="with and without a seed"):
        predict(Reader(), "medmnist_c", data, out, dataset=BREAST)


def test_a_dataset_of_the_model_before_an_edit_is_left_out(model, data, tmp_path):
    evaluate(model, data, (), output=tmp_path / "out")
    (model / "predictor.py").write_text(textwrap.dedent(MODEL).replace("/ 256", "/ 300"))
    report = evaluate(model, data, output=tmp_path / "out")
    assert list(report.macro) == [BREAST]
    assert "by another model were left out (retinamnist)" in " ".join(report.notices)


def test_a_run_that_saved_nothing_does_not_count_as_a_seed(data, tmp_path):
    with pytest.raises(PredictorError):
        evaluate(Reader(3), data, output=tmp_path / "out", seed=0)
    assert list(evaluate(Reader(), data, output=tmp_path / "out").per_case) == [BREAST]


def test_another_model_replaces_only_its_own_run(data, tmp_path):
    for dataset, classes in ((RETINA, 5), (BREAST, 2), (BREAST, 2)):
        report = evaluate(Reader(classes), data, dataset, output=data / "out")
    assert list(report.macro) == [BREAST, RETINA]
    assert [path.name for path in (data / "out/predictions.previous").iterdir()] == [BREAST]


@pytest.mark.parametrize(
    ("change", "has_auc"),
    [
        (lambda scores: scores[..., 1], True),
        (lambda scores: torch.tensor(scores, requires_grad=True).bfloat16().squeeze(), True),
        (lambda scores: list(torch.tensor(scores, requires_grad=True)[..., 1:]), True),
        (lambda scores: (scores[..., 1] > 0.5).astype(int), False),
    ],
)
def test_forms_of_a_result(change, has_auc, data, written):
    report = evaluate(BatchReader(change=change), data, batch_size=5)
    assert report.headline["be"] == pytest.approx(true_be(written, BREAST))
    assert ("AUC" in report.metrics) == has_auc


def test_a_result_is_copied_before_the_model_uses_its_buffer_again(data, written):
    buffer = np.empty(2)
    report = evaluate(Reader(change=lambda scores: np.positive(scores, out=buffer)), data)
    assert report.headline["be"] == pytest.approx(true_be(written, BREAST))


def test_batches_halve_when_memory_runs_out(data, written):
    def fitting(scores):
        if len(scores) > 2:
            raise torch.OutOfMemoryError
        return scores

    classifier = BatchReader(change=fitting)
    assert evaluate(classifier, data).headline["be"] == pytest.approx(true_be(written, BREAST))
    assert [shape[0] for shape in classifier.shapes if shape[0] > 2] == [6, 3]


@pytest.mark.parametrize(
    ("classifier", "message"),
    [
        (Reader(3), "wrong number of scores .found 3 for an image, and breastmnist has 2 classes"),
        (Reader(change=lambda scores: scores - 5), r"outside \[0, 1\].*softmax"),
        (Reader(change=lambda scores: scores * np.nan), "NaN"),
        (Reader(change=lambda _: None), "did not return an array of numbers .got NoneType"),
        (Reader(change=lambda scores: (scores.argmax(), scores.max())), "a class beside its confidence"),
        (BatchReader(change=lambda scores: scores[1:]), "predict_batch returned 5 results for 6 images"),
    ],
)
def test_a_wrong_result_stops_the_run_at_once(classifier, message, data):
    with pytest.raises(PredictorError, match=f"breastmnist/clean: .*{message}"):
        evaluate(classifier, data)
    assert len(classifier.shapes) <= IMAGES


def test_a_benchmark_of_ones_own_takes_logits(data, tmp_path):
    bundle = write_task(
        tmp_path / "mine", "medmnist_c", extends="medmnist_c", scores="logits", seeds=[7], datasets=BREAST
    )
    with pytest.raises(sj.UsageError, match="takes the seeds 7"):
        predict(Reader(), bundle, data, tmp_path / "out")
    logits = predict(Reader(change=np.log), bundle, data, tmp_path / "out", seed=7, workers=1)
    plain = evaluate(Reader(change=lambda scores: scores / scores.sum()), data)
    assert logits.metrics == plain.metrics


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("breastmnist_224", {"test_images": lambda a: a[:, :28, :28]}, "not 224 x 224 pixels .the array is 6x28x28"),
        ("breastmnist/pixelate", {"test_images": lambda a: a[:, :, :128]}, "not 224 x 224 pixels"),
        ("breastmnist/pixelate", {"test_images": lambda a: a / 255}, "found float64, expected uint8"),
        ("breastmnist/pixelate", {"test_images": np.asfortranarray}, "found Fortran order"),
        ("breastmnist/pixelate", {"test_images": lambda a: np.stack([a] * 3, -1)}, "expected 30x224x224"),
        ("breastmnist/pixelate", {"test_images": lambda a: a[:6]}, "images and labels differ in number"),
        ("breastmnist/pixelate", dict.fromkeys(["test_images", "test_labels"], lambda a: a[:6]), "five severities"),
        ("breastmnist/pixelate", {"test_labels": lambda a: a[::-1]}, "labels differ from those of the clean file"),
        ("breastmnist/pixelate", {"test_labels": lambda a: a[:6].repeat(5, axis=0)}, "clean labels five times over"),
        ("breastmnist/pixelate", {"test_labels": None}, "no array named test_labels"),
        ("breastmnist/pixelate", {"test_images": None}, "no array named test_images"),
    ],
)
def test_wrong_files_are_refused_before_any_inference(file, change, message, data):
    arrays, classifier = dict(np.load(data / f"{file}.npz")), Reader()
    edits = dict.fromkeys(arrays, np.asarray) | change
    np.savez(data / file, **{name: edit(arrays[name]) for name, edit in edits.items() if edit})
    with pytest.raises(sj.ChallengeError, match=f"{file}.npz: .*{message}"):
        evaluate(classifier, data)
    assert not classifier.shapes


def test_a_damaged_file_gives_no_scores(data, tmp_path):
    path = data / "breastmnist/pixelate.npz"
    np.savez(path, **np.load(shutil.copy(path, tmp_path)))
    content = bytearray(path.read_bytes())
    content[zipfile.ZipFile(path).getinfo("test_images.npy").file_size - 500] = 1
    path.write_bytes(content)
    with pytest.raises(sj.ChallengeError, match=r"pixelate.npz: .*checksum"):
        evaluate(Reader(), data, output=tmp_path / "out")
    assert not (tmp_path / "out/predictions/breastmnist/pixelate.npy").exists()
    path.write_bytes(content[:1000])
    with pytest.raises(sj.ChallengeError, match=r"pixelate.npz: .*truncated"):
        evaluate(Reader(), data)


def test_missing_files_and_options_that_do_not_apply(data, tmp_path, caplog):
    for options in ({"dataset": "brestmnist"}, {"split": "train"}, {"on_missing": "worst"}, {"seed": -1}):
        with pytest.raises(sj.UsageError, match=r"Unknown dataset|seed must be|Leave those options out"):
            evaluate(Reader(), data, **options)
    with pytest.raises(sj.UsageError, match="options for classifiers"):
        predict(Reader(), "glioma_wt_tc_et", data, tmp_path / "out", seed=0)
    with pytest.raises(FileNotFoundError, match="no MedMNIST-C dataset"):
        evaluate(Reader(), tmp_path, ())
    shutil.rmtree(data / RETINA)
    (data / "retinamnist_224.npz").rename(data / "retinamnist_64.npz")
    assert list(evaluate(Reader(), data, ()).macro) == [BREAST]
    assert "without images at 224 pixels were left out (retinamnist). Get retinamnist_224.npz" in caplog.text
    (data / "breastmnist/pixelate.npz").unlink()
    with pytest.raises(FileNotFoundError, match=r"breastmnist/pixelate.npz.*Finish it with `scanjudge corrupt`"):
        evaluate(Reader(), data)
    (data / "breastmnist_224.npz").rename(data / "breastmnist.npz")
    with pytest.raises(FileNotFoundError, match=r"224 pixels, only breastmnist.npz.*Get breastmnist_224.npz"):
        evaluate(Reader(), data)


def test_predicting_needs_no_labels(data, written, tmp_path):
    for path in data.rglob("*.npz"):
        np.savez_compressed(path, test_images=np.load(path)["test_images"])
    assert predict(Reader(), "medmnist_c", data, tmp_path / "out", dataset=BREAST, score=False) is None
    result = sj.evaluate(
        tmp_path / "out/predictions", written[0], benchmark="medmnist_c", settings={"datasets": BREAST}, workers=1
    )
    assert result.scores["BE"] == pytest.approx(true_be(written, BREAST))


def test_the_examples_in_the_docs(data, tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs/medmnist-c.md").read_text()
    predictor, *programs = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    monkeypatch.chdir(tmp_path)
    data.rename("DATA")
    (tmp_path / "my_classifier").mkdir()
    (tmp_path / "my_classifier/predictor.py").write_text(predictor)
    np.save("my_classifier/breastmnist_seed0.npy", [[1.0, 2.0]])
    for program in programs:
        exec(program, {})
    alexnet = alexnet_errors(BREAST)
    be_of_all_class_0 = 100 * np.mean([0.5 / alexnet[name] for name in list_corruptions(BREAST)])
    printed = [float(line.split()[0]) for line in capsys.readouterr().out.splitlines()]
    assert printed == pytest.approx([be_of_all_class_0, be_of_all_class_0 / 2])


CNN = """
import torch
from torch import nn
def build():
    layers = nn.AvgPool2d(8), nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(4), nn.Flatten(), nn.Linear(216, 2)
    return nn.Sequential(*layers)
class Model:
    def __init__(self):
        self.net = build()
        self.net.load_state_dict(torch.load("weights.pt"))
    @torch.no_grad()
    def predict_batch(self, images):
        return self.net(torch.from_numpy(images) / 127.5 - 1).softmax(dim=1)
load = Model
"""


def enlarged(images):
    return images.repeat(8, axis=1).repeat(8, axis=2)


def train(folder, images, labels):
    names = {}
    exec(CNN, names)
    torch.manual_seed(0)
    net, inputs = names["build"](), torch.from_numpy(images)[:, None] / 127.5 - 1
    optimiser = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(40):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(net[1:](inputs), torch.from_numpy(labels[:, 0]).long()).backward()
        optimiser.step()
    folder.mkdir()
    (folder / "predictor.py").write_text(CNN)
    torch.save(net.state_dict(), folder / "weights.pt")
    return lambda small: net[1:](torch.from_numpy(small)[:, None] / 127.5 - 1).softmax(dim=1).detach().numpy()


@needs_real_data
def test_a_small_cnn_on_real_breastmnist(tmp_path):
    """Blur and a shift in brightness stand in for the published corruptions."""
    real, data, out = np.load(SHARED / "medmnist-c/real/breastmnist.npz"), tmp_path / "data", tmp_path / "out"
    directly = train(tmp_path / "model", real["train_images"], real["train_labels"])
    images, labels = real["test_images"], real["test_labels"]
    (data / BREAST).mkdir(parents=True)
    np.savez(data / "breastmnist_224", test_images=enlarged(images), test_labels=labels)
    expected, ratios = {"clean": directly(images)}, []
    for n, corruption in enumerate(list_corruptions(BREAST)):
        levels = [gaussian_filter(images + (n - 3.0) * 4 * level, level / 2, axes=(1, 2)) for level in range(1, 6)]
        degraded = np.concatenate(levels).clip(0, 255).astype(np.uint8)
        np.savez(data / BREAST / corruption, test_images=enlarged(degraded), test_labels=np.tile(labels, (5, 1)))
        expected[corruption] = directly(degraded)
        error = 1 - balanced_accuracy_score(np.tile(labels[:, 0], 5), expected[corruption][:, 1] > 0.5)
        ratios.append(error / alexnet_errors(BREAST)[corruption])

    done = run(
        "predict", tmp_path / "model", "--benchmark", "medmnist_c", "--data-root", data, "--output", out, "--seed", 0
    )
    assert done.returncode == 0, done.stderr
    assert "Predicting breastmnist: 94/94" in done.stderr
    for part, scores in expected.items():
        assert np.allclose(np.load(out / f"predictions/seed0/breastmnist/{part}.npy"), scores, atol=1e-5)
    metrics = read_json(out / "metrics.json")
    assert metrics == sj.evaluate(out / "predictions", data, workers=1).metrics
    assert metrics["BE"] == pytest.approx(100 * np.mean(ratios), abs=1e-4)
    assert metrics["AUC"] == pytest.approx(roc_auc_score(labels[:, 0], expected["clean"][:, 1]), abs=1e-4)
    assert metrics["AUC"] > 0.75
    shutil.rmtree(data)
