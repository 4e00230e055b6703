"""Scores submissions to medical-imaging challenges: segmentation, CT generation and MedMNIST-C."""

from typing import TYPE_CHECKING

from scanjudge._lazy import lazy_attributes
from scanjudge._version import __version__
from scanjudge.errors import ChallengeError, ScanjudgeError, SubmissionError, UsageError
from scanjudge.limits import Limits

if TYPE_CHECKING:
    from scanjudge import inference, metrics
    from scanjudge.benchmark import Benchmark, load_benchmark
    from scanjudge.bundles import list_benchmarks
    from scanjudge.organiser.check import check
    from scanjudge.organiser.init import init
    from scanjudge.organiser.prepare import prepare
    from scanjudge.pipeline import evaluate
    from scanjudge.ranking.leaderboard import rank
    from scanjudge.results import Result

__all__ = [
    "Benchmark",
    "ChallengeError",
    "Limits",
    "Result",
    "ScanjudgeError",
    "SubmissionError",
    "UsageError",
    "__version__",
    "check",
    "evaluate",
    "inference",
    "init",
    "list_benchmarks",
    "load_benchmark",
    "metrics",
    "prepare",
    "rank",
]

__getattr__ = lazy_attributes(
    __name__,
    {
        "Benchmark": "benchmark",
        "Result": "results",
        "check": "organiser.check",
        "evaluate": "pipeline",
        "inference": "",
        "init": "organiser.init",
        "list_benchmarks": "bundles",
        "load_benchmark": "benchmark",
        "metrics": "",
        "prepare": "organiser.prepare",
        "rank": "ranking.leaderboard",
    },
)
