"""`predict` keeps saved predictions only for the model that made them, and replaces only what it wrote."""

import json

import numpy as np
import pytest

import scanjudge
from scanjudge.inference import BatchedSlicePredictor, PredictorError
from scanjudge.inference.run import predict
from support import save

MODEL = """
import os, pathlib, SimpleITK
class Model:
    def __init__(self):
        self.level = float({level})
    def predict(self, image):
        with open("calls.log", "a") as log:
            log.write("x")
        return image[0] > self.level
load = Model
"""


class Bench:
    """Levels 0.5 and 1.5 both get the large case right, and only 0.5 the small one. Level 2.5 finds nothing."""

    def __init__(self, folder):
        self.folder, self.predictions = folder, folder / "out/predictions"
        large = np.random.default_rng(0).integers(2, size=(12, 12, 12)).astype(np.uint8)
        small = np.pad(np.ones((2, 2, 2), np.uint8), 5)
        for case, mask, value in (("large", large, 2), ("small", small, 1)):
            save(folder / f"data/imagesTs/{case}.nii.gz", mask * np.float32(value))
            save(folder / f"data/labelsTs/{case}.nii.gz", mask)
        (folder / "data/manifest_test.json").write_text(json.dumps({"test": ["large", "small"]}))
        (folder / "model").mkdir()

    def reading(self, level):
        (self.folder / "model/predictor.py").write_text(MODEL.format(level=level))

    def dice(self, model=None, **options):
        places = self.folder / "data", self.folder / "out"
        return predict(model or self.folder / "model", "thoracic_lesion_ct", *places, workers=1, **options).scores[
            "Dice"
        ]


class Function:
    def __init__(self, function):
        self.predict = function


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def test_a_newer_checkpoint_elsewhere_is_another_model(bench, tmp_path):
    bench.reading("max(pathlib.Path('..').glob('epoch*')).read_text()")
    (tmp_path / "epoch1").write_text("1.5")
    assert bench.dice() == 0.5
    (tmp_path / "epoch2").write_text("0.5")
    assert bench.dice() == 1


def test_a_variable_that_the_model_reads_is_part_of_it(bench, tmp_path, monkeypatch):
    bench.reading("os.getenv('LEVEL', 1.5)")
    (tmp_path / "model/calls.log").write_text("x")  # a log from some other run
    assert bench.dice() == 0.5
    monkeypatch.setenv("JOB_NUMBER", "2")
    assert bench.dice(layout="decathlon", timeout=60, load_timeout=60) == 0.5
    assert len((tmp_path / "model/calls.log").read_text()) == 1 + 2 + 1
    monkeypatch.setenv("LEVEL", "0.5")
    assert bench.dice() == 1


@pytest.mark.parametrize("level", ["os.environ['LEVEL']", "pathlib.Path('../level').read_text()"])
def test_what_the_model_reads_as_it_predicts_is_part_of_it(level, bench, tmp_path, monkeypatch):
    (tmp_path / "model/predictor.py").write_text(MODEL.format(level=0).replace("> self.level", f"> float({level})"))
    for value, dice in (("1.5", 0.5), ("1.5", 0.5), ("0.5", 1)):
        monkeypatch.setenv("LEVEL", value)
        (tmp_path / "level").write_text(value)
        assert bench.dice() == dice
    assert len((tmp_path / "model/calls.log").read_text()) == 2 + 1 + (1 + 2)


def test_weights_that_compiled_code_reads_show_in_the_repeated_case(bench, tmp_path):
    bench.reading("SimpleITK.ReadImage('../level.mha')[0, 0]")
    for level, dice in ((2.5, 0), (0.5, 1)):
        save(tmp_path / "level.mha", np.full((2, 2), level))
        assert bench.dice() == dice


def test_a_users_files_among_the_predictions_are_never_lost(bench, tmp_path):
    model = Function(lambda image: image[0] > 0)
    bench.dice(model)
    bench.dice(model)
    typed = [bench.predictions / "notes.txt", bench.predictions / "small.nii.gz"]
    typed += [tmp_path / "out/predictions.previous" / name for name in ("notes.txt", "large.nii.gz")]
    for n, path in enumerate(typed):
        path.write_text(f"typed {n}")
    scratch = bench.predictions / ".0123456789abcdef.part"
    scratch.touch()
    assert [bench.dice(model) for _ in range(3)] == [1, 1, 1]
    kept = {path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()}
    assert {b"typed 0", b"typed 1", b"typed 2", b"typed 3"} <= kept
    assert not scratch.exists()


def test_lack_of_memory_gives_no_case_the_worst_values(bench):
    def run_out(image):
        if image.max() == 1:
            raise MemoryError
        return image[0] > 0

    with pytest.raises(PredictorError, match="small: the predictor ran out of memory"):
        bench.dice(Function(run_out), on_missing="worst")


def test_colours_in_an_error_become_plain_text(bench, tmp_path):
    def fail(_):
        raise ValueError("\x1b[1;31mbad\x1b[0m \x1b]8;;file:///x\x07shape\x1b]8;;\x07")

    with pytest.raises(PredictorError, match=r"\(ValueError: bad shape; in"):
        scanjudge.load_benchmark("thoracic_lesion_ct").evaluate(Function(fail), tmp_path / "data", timeout=5)


def test_overlapping_units_and_a_reused_buffer_stay_apart():
    class Model(BatchedSlicePredictor):
        buffer = np.empty((1, 2))

        def units(self, image):
            return [{"window": image[n : n + 2]} for n in range(2)]

        def infer_batch(self, batch):
            batch[0]["window"] *= 2
            self.buffer[0] = batch[0]["window"]
            return self.buffer

        def combine(self, image, outputs):
            return np.array(outputs)

    assert Model(1).predict(np.array([1.0, 2, 3])).tolist() == [[2, 4], [4, 6]]
