"""The names and keywords that the released manual shows keep working."""

import inspect
from operator import attrgetter

import pytest

import scanjudge

NAMES = {
    "": "Benchmark ChallengeError Limits Result ScanjudgeError ScoreReport SubmissionError UsageError VolumeMetrics "
    "alexnet_errors list_benchmarks list_corruptions",
    "inference.": "BatchedSlicePredictor Predictor PredictorError ZeroPredictor load_predictor",
    "plugins.": "Published Settings file_kind metric register_backbone segmentation_metric",
}
KEYWORDS = {
    "evaluate": "input ground_truth output settings kinds trusted scheduler limits",
    "init": "folder",
    "prepare": "ground_truth",
    "check": "input manifest",
    "rank": "results metrics",
    "compare": "real generated",
    "VolumeMetrics": "real spacing_mm",
    "load_benchmark": "name name_or_dir",
    "Benchmark.evaluate": "predictor data_root split templates",
}


@pytest.mark.parametrize("name", [module + name for module, names in NAMES.items() for name in names.split()])
def test_a_name(name):
    assert callable(attrgetter(name)(scanjudge))


@pytest.mark.parametrize("name", KEYWORDS)
def test_a_functions_keywords(name):
    assert set(KEYWORDS[name].split()) <= inspect.signature(attrgetter(name)(scanjudge)).parameters.keys()
