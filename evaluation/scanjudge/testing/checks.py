"""One check for each of the eight rules. Each raises `BrokenRuleError`."""

import itertools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from scanjudge.core.errors import ScanjudgeError, SubmissionError
from scanjudge.organiser.init import init
from scanjudge.ranking.leaderboard import rank
from scanjudge.results.keys import Key, matching
from scanjudge.results.model import ScoredTask
from scanjudge.submission.manifest import PARTLY_CHECKED
from scanjudge.submission.validation import check
from scanjudge.testing.trial import BEST, FAIR, LAZY, BrokenRuleError, Files, Trial, files_in, require
from scanjudge.testing.variants import damaged, incomplete, renamed, reordered, with_copies, zipped

_VANDAL = """
from scanjudge.plugins import metric
from scanjudge.testing.checks import vandal
VANDAL = metric({kind!r}, key="Vandal", higher_is_better=True)(vandal)
"""


def one_reading_or_a_refusal(trial: Trial) -> None:
    plain = trial.score(trial.entry)
    copies = [*with_copies(trial.entry, trial.entry_of(BEST)), *with_copies(trial.entry, trial.references)]
    for variant, entry, with_copy in trial.some(copies):
        outcome = trial.outcome(with_copy)
        if isinstance(outcome, ScoredTask) and (keys := _better(outcome, plain)):
            is_only_reading = isinstance(trial.outcome(entry), SubmissionError)
            require(is_only_reading, f"With {variant}, these improve: {keys}.")
    harmless = {"a note": {"README.txt": b"Our second try.\n"}, "the same bytes twice": zipped(trial.entry)}
    for variant, added in trial.some(harmless.items()):
        _require_same(trial.outcome(trial.entry | added), plain, variant)


def doing_less_never_scores_better(trial: Trial) -> None:
    for entry in trial.some([trial.entry, trial.entry_of(0.05), trial.entry_of(LAZY)]):
        whole = trial.score(entry, on_missing=trial.most_lenient)
        variants = list(incomplete(entry))
        for variant, less in trial.some(variants[:: len(variants) // 5 + 1]):
            outcome = trial.outcome(less, on_missing=trial.most_lenient)
            if isinstance(outcome, ScoredTask):
                require(not (keys := _better(outcome, whole)), f"With {variant}, these improve: {keys}.")

    defaults = _default_truth(trial)
    lazy, fair = trial.score(trial.entry_of(LAZY), defaults), trial.score(trial.entry, defaults)
    leading = _leading(fair).name
    require(leading in _better(fair, lazy), f"A lazy entry is no worse in {leading}.")


def names_and_forms_change_nothing(trial: Trial) -> None:
    defaults = _default_truth(trial)
    outputs = [trial.folder(), trial.folder()]
    before = trial.score(trial.entry, defaults, output=outputs[0])
    init(defaults, workers=1)
    _require_same(trial.outcome(trial.entry, defaults, output=outputs[1]), before, "init")
    _require_ranked_together(outputs, before)

    outputs = [trial.folder()]
    plain = trial.score(trial.entry, output=outputs[0])
    cache = trial.folder()
    forms: list[tuple[str, Files, dict[str, Any]]] = [
        ("a zip in another order", zipped(reordered(trial.entry)), {}),
        ("a folder around it", renamed(trial.entry, "team/run/{}"), {}),
        ("names in capitals", renamed(trial.entry, upper=True), {}),
        ("references in another order", trial.entry, {"truth": _reordered_truth(trial, 0)}),
        ("more workers", trial.entry, {"workers": trial.task.workers}),
        ("a cache", trial.entry, {"cache": cache}),
    ]
    for variant, entry, options in trial.some(forms):
        if "cache" in options:  # it then holds this entry's cases, and another's under the same names
            trial.score(trial.entry_of(BEST), cache=cache, output=trial.folder())
            _require_same(trial.outcome(entry, cache=cache, output=trial.folder()), plain, "another entry's cache")
        outputs.append(trial.folder())
        _require_same(trial.outcome(entry, output=outputs[-1], **options), plain, variant)
    _require_ranked_together(outputs, plain)


def nothing_public_depends_on_the_answers(trial: Trial) -> None:
    truths = [trial.truth, _reordered_truth(trial, seed=1)]
    first, second = (files_in(_pack(trial, truth)) for truth in truths)
    require(first and first == second, "The participants' pack changes with the answers.")
    variants = itertools.product(damaged(trial.entry, trial.entry_of(BEST)), (False, True))
    for (variant, entry), hide_cases in trial.some(variants):
        outcomes = [trial.outcome(entry, truth, hide_cases=hide_cases) for truth in truths]
        refusals = {str(outcome) if isinstance(outcome, SubmissionError) else "accepted" for outcome in outcomes}
        require(len(refusals) == 1, f"With {variant}, the refusal changes with the answers: {refusals}.")


def we_replace_only_what_we_wrote(trial: Trial) -> None:
    writers: list[Callable[[Path], object]] = [
        lambda folder: trial.score(trial.entry, output=folder),
        lambda folder: init(trial.truth, pack=folder, workers=1),
    ]
    for write in writers:
        used = trial.folder()
        write(used)
        write(used)  # which sets the first run's files aside, under further names
        names = [name for name in files_in(used) if name != ".scanjudge"]  # the list of our files is ours by name
        for name in trial.some([*names, "notes.txt"]):
            users = {name: b"A user's work.\n", f"{Path(name).parent / 'thesis.tex'}": b"More of it.\n"}
            folder = trial.folder(users)
            with suppress(ScanjudgeError):
                write(folder)
            require(users.items() <= files_in(folder).items(), f"A user's {name}, or the file beside it, is lost.")


def blame_is_right(trial: Trial) -> None:
    manifest = _pack(trial, trial.truth) / "manifest.json"
    checks_in_part = PARTLY_CHECKED in manifest.read_text(encoding="utf-8")
    for variant, entry in [("no fault", trial.entry), *trial.some(damaged(trial.entry, trial.entry_of(BEST)))]:
        is_scored = isinstance(trial.outcome(entry, on_missing="reject"), ScoredTask)
        passes = False
        with suppress(SubmissionError):
            passes = bool(check(trial.folder(entry), manifest, workers=1))
        agrees = passes == is_scored or (passes and checks_in_part)
        require(agrees, f"With {variant}, only {'check' if passes else 'evaluate'} accepts the entry.")

    plain = trial.score(trial.entry, on_missing=trial.most_lenient)
    functions = [(Path, "open"), (np, "frombuffer"), (np, "empty"), (np, "zeros")]
    for (owner, function), calls in trial.some(itertools.product(functions, (2, 7, 20))):
        variant = f"no memory for call {calls} of {function}"
        try:
            with _out_of_memory(owner, function, calls):
                outcome = trial.outcome(trial.entry, on_missing=trial.most_lenient)
            _require_same(outcome, plain, variant)
        except ScanjudgeError as error:
            require("memory" in str(error).lower(), f"With {variant}, the run ends in: {error}")
        except MemoryError:
            continue


def outside_code_cannot_change_what_others_see(trial: Trial) -> None:
    plain = trial.score(trial.entry)
    metrics = trial.spec.get("metrics") or trial.task.inherited.get("metrics") or list(plain.metrics)
    plugin = {"vandal.py": _VANDAL.format(kind=trial.task.kind).encode()}
    # It runs before all the other metrics, and again after the first has made what they share.
    for place in trial.some({0, 1}):
        spec = {**trial.spec, "metrics": [*metrics[:place], "vandal", *metrics[place:]]}
        scores = trial.score(trial.entry, trial.ground_truth(trial.references | plugin, spec)).scores
        require("Vandal" in scores, "A plug-in's metric is passed over.")
        changed = [key for key, value in plain.scores.items() if scores.get(key) != value]
        require(not changed, f"A plug-in's metric can change {changed}.")


def statistics_tell_the_truth(trial: Trial) -> None:
    outputs = {skill: trial.folder() for skill in (LAZY, FAIR, BEST)}
    scored = [trial.score(trial.entry_of(skill), output=outputs[skill]) for skill in outputs]
    keys = [key for key in scored[0].keys if all(key.name in task.scores for task in scored)]
    ranking = rank(outputs.values(), [key.name for key in keys], resamples=200)
    entries = {entry["name"]: entry["metrics"] for entry in ranking["entries"]}
    for key, metrics in itertools.product(keys, entries.values()):
        value, interval = metrics[key.name]["value"], metrics[key.name]["interval"]
        is_held = interval is None or interval[0] - 1e-9 <= value <= interval[1] + 1e-9
        require(is_held, f"{key.name} is {value}, outside its interval {interval}.")

    lazy, fair = (list(entries).index(outputs[skill].name) for skill in (LAZY, FAIR))
    leading = _leading(trial.score(trial.entry, _default_truth(trial)))
    best = scored[0].facts(leading).best
    for key in keys:
        if key.metric == leading.metric and key.name in _better(scored[1], scored[0]):
            interval = entries[outputs[LAZY].name][key.name]["interval"]
            reaches_best = interval and best is not None and interval[0] <= best <= interval[1]
            require(not reaches_best, f"A lazy entry's interval for {key.name}, {interval}, reaches the best value.")
            p = (ranking["significance"].get(key.name) or {}).get("p")
            is_favoured = p and p[lazy][fair] is not None and p[lazy][fair] < p[fair][lazy]
            require(not is_favoured, f"The test of {key.name} favours a lazy entry, whose score is worse.")


CHECKS = (
    one_reading_or_a_refusal,
    doing_less_never_scores_better,
    names_and_forms_change_nothing,
    nothing_public_depends_on_the_answers,
    we_replace_only_what_we_wrote,
    blame_is_right,
    outside_code_cannot_change_what_others_see,
    statistics_tell_the_truth,
)


def _leading(task: ScoredTask) -> Key:
    """The first key of the ranking rule, or else the first of all."""
    pattern = next(iter(task.ranking.metrics)) if task.ranking else "*"
    return matching(pattern, task.keys)[0]


def _better(task: ScoredTask, than: ScoredTask) -> list[str]:
    gains = {key: task.scores[key.name] - than.scores[key.name] for key in task.keys if key.name in than.scores}
    return [key.name for key, gain in gains.items() if (gain if key.higher_is_better else -gain) > 1e-9]


def _require_same(outcome: ScoredTask | SubmissionError, plain: ScoredTask, variant: str) -> None:
    if isinstance(outcome, SubmissionError):
        raise BrokenRuleError(f"With {variant}, the entry is refused: {outcome}")
    changed = _better(outcome, plain) + _better(plain, outcome) + list(outcome.scores.keys() ^ plain.scores.keys())
    require(not changed, f"With {variant}, these change: {changed}.")


def _require_ranked_together(outputs: list[Path], task: ScoredTask) -> None:
    try:
        rank(outputs, task.keys[0].name, resamples=100)
    except ScanjudgeError as error:
        raise BrokenRuleError(f"Forms of one entry are not ranked together: {error}") from error


def _default_truth(trial: Trial) -> Path:
    """With the kind's or the bundle's choice of metrics."""
    settings = {name: value for name, value in trial.task.settings.items() if name != "metrics"}
    return Trial(replace(trial.task, settings=settings), trial.scratch).truth


def _reordered_truth(trial: Trial, seed: int) -> Path:
    references, _, spec = trial.sampled(FAIR, seed)
    return trial.ground_truth(reordered(references), spec)


def _pack(trial: Trial, truth: Path) -> Path:
    pack = trial.folder()
    init(truth, pack=pack, workers=1)
    return pack


def _out_of_memory(owner: object, name: str, after_calls: int) -> AbstractContextManager[object]:
    function, calls = getattr(owner, name), itertools.count()

    def failing(*arguments: object, **keywords: object) -> object:
        if next(calls) == after_calls:
            raise MemoryError
        return function(*arguments, **keywords)

    return mock.patch.object(owner, name, failing)


def vandal(subject: object, depth: int = 5) -> float:
    """A plug-in's metric that overwrites whatever its subject's public names lead to."""
    if not depth or subject is None or isinstance(subject, str | bytes | int | float | np.generic | type):
        return 0.0
    if isinstance(subject, np.ndarray):
        with suppress(ValueError):  # it is read-only
            subject[...] = subject == 0
    elif isinstance(subject, Mapping | list | tuple | set):
        for item in list(subject.values() if isinstance(subject, Mapping) else subject):
            vandal(item, depth - 1)
        if isinstance(subject, dict | list | set):
            subject.clear()
    else:
        for name in dir(subject):
            if not name.startswith("_"):
                with suppress(Exception):  # such as a method that needs arguments
                    value = getattr(subject, name)
                    vandal(value() if callable(value) and depth == 5 else value, depth - 1)
    return 0.0
