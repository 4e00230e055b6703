"""Predictors as MedOtter documents them and as they were released, and several of them in one process."""

import copy
import functools
import pickle
import sys
import textwrap
from types import ModuleType

import numpy as np
import pytest

import scanjudge as sj
from scanjudge.inference import BatchedSlicePredictor, Predictor, ZeroPredictor, load_predictor
from scanjudge.inference.benchmark import Report, ScoreReport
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
    ("parameters", "outputs"),
    [
        ("image, outputs", "outputs"),
        ("outputs, image", "outputs"),
        ("img, preds", "preds"),
        ("preds, img", "preds"),
        ("_, slice_outputs", "slice_outputs"),
        ("output_images, _", "output_images"),
        ("input_volume, ys", "ys"),
        ("ys, _image", "ys"),
        ("a: np.ndarray, b: list[np.ndarray]", "b"),
        ("a: 'Sequence[np.ndarray]', b", "a"),
    ],
)
def test_combine_is_called_as_it_is_declared(parameters, outputs, caplog):
    model = with_combine(parameters, f"np.stack({outputs}, axis=-1)")()
    assert np.array_equal(model.predict(IMAGE), PREDICTION)
    assert not caplog.text


@pytest.mark.parametrize(
    ("parameters", "passed"),
    [
        ("image, outputs", "image, outputs"),
        ("outputs, image", "outputs, image"),
        ("image, outputs", "outputs, image"),
        ("image, outputs", "image=image, outputs=outputs"),
        ("image, outputs", "image, np.stack(outputs)"),
        ("outputs, image", "np.stack(outputs), image"),
        ("image, outputs", "image, (output for output in outputs)"),
        ("*both", "*both"),
    ],
)
@pytest.mark.parametrize("where", [np.s_[...], np.s_[..., 5]], ids=["volume", "picture"])
def test_combine_through_super(parameters, passed, where):
    model = with_combine(parameters, f"super().combine({passed}) + 1")()
    assert np.array_equal(model.predict(IMAGE[where]), PREDICTION[where] + 1)


def test_combine_behind_a_decorator_or_an_override_that_passes_it_on():
    inner = with_combine("image, outputs", "np.stack(outputs, axis=-1)")
    decorated = type("Decorated", (inner,), {"combine": functools.wraps(inner.combine)(lambda *a: inner.combine(*a))})
    for model in (decorated, with_combine("*both", "super().combine(*both)", inner)):
        assert np.array_equal(model().predict(IMAGE), PREDICTION)


def test_names_that_tell_nothing_keep_the_released_order_with_a_notice(caplog):
    assert np.array_equal(with_combine("a, b", "np.stack(a, axis=-1)")().predict(IMAGE), PREDICTION)
    assert "it is called as combine(outputs, image)" in caplog.text


MEDOTTER_MODEL = """
    import numpy as np
    from {module} import BatchedSlicePredictor, Predictor
    class Model(BatchedSlicePredictor):
        def units(self, image):
            return [image[1, :, :, k] for k in range(image.shape[-1])]
        def infer_batch(self, units):
            return units
        def combine(self, {parameters}):
            return np.stack(b, axis=-1)
    def load() -> Predictor:
        return Model()
"""


def test_a_medotter_submission_gets_our_classes_and_its_order(tmp_path, caplog):
    theirs = MEDOTTER_MODEL.format(module="medotter_bench.inference", parameters="a, b")
    ours = MEDOTTER_MODEL.format(module="scanjudge.inference", parameters="b, a")
    models = [load_predictor(write(tmp_path / str(n), predictor=text)) for n, text in enumerate((theirs, ours, theirs))]
    assert caplog.text.count("medotter_bench is not installed") == 2
    for model in models:
        assert isinstance(model, BatchedSlicePredictor)
        assert np.array_equal(model.predict(IMAGE), PREDICTION)


def test_a_medotter_program(tmp_path, capfd):
    text = MEDOTTER_MODEL.format(module="medotter_bench.inference", parameters="image, b")
    benchmark = sj.load_benchmark(name_or_dir="glioma_wt_tc_et")
    report = benchmark.evaluate(
        write(tmp_path / "model", predictor=text), data_root=write_brats(tmp_path / "data"), split="test", workers=1
    )
    assert type(report) is ScoreReport is Report
    assert report.macro["WT"]["dice"] == pytest.approx(0.554455, abs=1e-6)
    assert "medotter_bench is not installed" in capfd.readouterr().err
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
