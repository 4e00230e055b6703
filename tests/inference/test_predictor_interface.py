"""Predictors as MedOtter documents them, and several of them in one process."""

import copy
import pickle
import sys
import textwrap
from types import ModuleType

import numpy as np
import pytest

import scanjudge as sj
from scanjudge.inference import BatchedSlicePredictor, Predictor, PredictorError, ZeroPredictor, load_predictor
from scanjudge.inference.benchmark import ScoreReport
from support import toy_pair, write_brats

PREDICTION = toy_pair()[1]
IMAGE = np.stack([PREDICTION * 0 + 9, PREDICTION]).astype(np.float32)


def write(folder, **files):
    for name, text in files.items():
        path = folder / f"{name.replace('__', '/')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
    return folder


class Sliced(BatchedSlicePredictor):
    def infer_batch(self, units):
        return [unit[1] for unit in units]


def with_combine(parameters, body, base=Sliced):
    names = {"base": base, "np": np}
    exec(f"class Model(base):\n    def combine(self, {parameters}):\n        return {body}", names)
    return names["Model"]


@pytest.mark.parametrize(
    ("parameters", "body"), [("a, b", "super().combine(a, b) + 1"), ("*both", "super().combine(*both) + 1")]
)
@pytest.mark.parametrize("where", [np.s_[...], np.s_[..., 5]], ids=["volume", "picture"])
def test_combine_gets_the_image_first(parameters, body, where):
    assert np.array_equal(with_combine(parameters, body)().predict(IMAGE[where]), PREDICTION[where] + 1)


@pytest.mark.parametrize("parameters", ["outputs, image", "outputs, _", "preds, image", "results, _", "_, volume"])
def test_a_combine_that_takes_the_outputs_first_is_refused(parameters):
    with pytest.raises(PredictorError, match=r"Define it as combine\(image, outputs\)"):
        with_combine(parameters, "0")().predict(IMAGE)


MEDOTTER_MODEL = """
    import numpy as np
    from {module} import BatchedSlicePredictor, Predictor
    class Model(BatchedSlicePredictor):
        def units(self, image):
            return [image[1, :, :, k] for k in range(image.shape[-1])]
        def infer_batch(self, units):
            return units
        def combine(self, image, outputs):
            return np.stack(outputs, axis=-1)
    def load() -> Predictor:
        return Model()
"""


def test_a_medotter_submission_gets_our_classes(tmp_path, caplog):
    theirs = MEDOTTER_MODEL.format(module="medotter_bench.inference")
    ours = MEDOTTER_MODEL.format(module="scanjudge.inference")
    models = [load_predictor(write(tmp_path / str(n), predictor=text)) for n, text in enumerate((theirs, ours, theirs))]
    assert caplog.text.count("medotter_bench is not installed") == 2
    for model in models:
        assert isinstance(model, BatchedSlicePredictor)
        assert np.array_equal(model.predict(IMAGE), PREDICTION)


def test_a_medotter_program(tmp_path, caplog):
    text = MEDOTTER_MODEL.format(module="medotter_bench.inference")
    benchmark = sj.load_benchmark(name_or_dir="glioma_wt_tc_et")
    report = benchmark.evaluate(
        write(tmp_path / "model", predictor=text), data_root=write_brats(tmp_path / "data"), split="test", workers=1
    )
    assert type(report) is ScoreReport
    assert report.macro["WT"]["dice"] == pytest.approx(0.554455, abs=1e-6)
    assert "medotter_bench is not installed" in caplog.text
    assert benchmark == sj.load_benchmark(name="glioma_wt_tc_et")
    for names in ({}, {"name": "a", "name_or_dir": "b"}):
        with pytest.raises(TypeError, match="one of name and name_or_dir"):
            sj.load_benchmark(**names)


def test_an_installed_medotter_is_left_alone(tmp_path, caplog):
    text = "from medotter_bench.inference import Predictor as load"
    real = "class Predictor:\n    def predict(self, image): return 'theirs'"
    model = write(tmp_path, predictor=text, medotter_bench__inference=real)
    assert load_predictor(model).predict(IMAGE) == "theirs"
    assert not caplog.text


def test_predictor_is_a_base_class_and_a_protocol():
    class Duck:
        def predict(self, image):
            return image

    class Network:
        def __init__(self):
            self.ready = True

    class Both(Predictor, Network):
        def __init__(self):
            super().__init__()

    assert isinstance(Duck(), Predictor)
    assert issubclass(Duck, Predictor)
    assert not isinstance(Network(), Predictor)
    assert not isinstance(Duck(), ZeroPredictor | BatchedSlicePredictor)
    assert Predictor in BatchedSlicePredictor.__mro__
    assert Both().ready
    for unfinished in (Predictor(), Both()):
        with pytest.raises(NotImplementedError, match="must implement predict"):
            unfinished.predict(IMAGE)


LATE_IMPORTS = {
    "a sibling": ("net", "", "import net"),
    "by name": ("net", "", "net = importlib.import_module('net')"),
    "a folder": ("layers__net", "", "from layers import net"),
    "a path of its own": ("src__net", "sys.path.insert(0, 'src')", "import net"),
}


def late_model(folder, value, form="a sibling", body=""):
    file, top, statement = LATE_IMPORTS[form]
    text = f"""
        import importlib, sys
        {top}
        class Model:
            {body}
            def predict(self, image):
                {statement}
                net.calls += 1
                with open('weights.txt') as weights:
                    return net.VALUE, weights.read(), net.calls
        def load():
            return Model()
    """
    write(folder, predictor=text, **{file: f"VALUE, calls = {value!r}, 0"})
    (folder / "weights.txt").write_text(value)
    return folder


@pytest.mark.parametrize(("form", "body"), [*((form, "") for form in LATE_IMPORTS), ("a sibling", "__slots__ = ()")])
def test_each_predictor_keeps_its_own_modules_and_files(form, body, tmp_path):
    first, second = (load_predictor(late_model(tmp_path / value, value, form, body)) for value in "ab")
    answers = [model.predict(None) for model in (first, second, first, first, second)]
    assert answers == [("a", "a", 1), ("b", "b", 1), ("a", "a", 2), ("a", "a", 3), ("b", "b", 2)]


def test_the_programs_module_of_the_same_name_is_neither_used_nor_lost(tmp_path, monkeypatch):
    load_predictor(write(tmp_path / "other", predictor="from scanjudge.inference import ZeroPredictor as load"))
    monkeypatch.setitem(sys.modules, "net", own := ModuleType("net"))
    model = load_predictor(late_model(tmp_path / "a", "a"))
    assert [model.predict(None), model.predict(None)] == [("a", "a", 1), ("a", "a", 2)]
    assert sys.modules["net"] is own


def test_an_ensemble_of_loaded_models(tmp_path):
    text = """
        from scanjudge.inference import load_predictor
        class Ensemble:
            members = [load_predictor('a'), load_predictor('b')]
            def predict(self, image):
                votes = [member.predict(image)[0] for member in self.members]
                import net
                return [*votes, net.VALUE]
        load = Ensemble
    """
    for value in "ab":
        late_model(tmp_path / value, value)
    assert load_predictor(write(tmp_path, predictor=text, net="VALUE = 'own'")).predict(None) == ["a", "b", "own"]


def test_a_loaded_predictor_is_the_object_that_load_returned(tmp_path):
    model = load_predictor(late_model(tmp_path, "a"))
    assert type(model) is sys.modules["predictor"].Model
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin.predict(None)[:2] == ("a", "a")
