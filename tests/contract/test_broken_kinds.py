"""Each check fails on a kind that is broken on purpose, and passes on the same kind unbroken."""

from dataclasses import replace
from pathlib import Path

import pytest

import scanjudge
from scanjudge import testing
from scanjudge.testing import BrokenRuleError, checks, trial

SOUND = Path(__file__).with_name("marks_kind.py")
SCORE = "    return len(reference & prediction) / len(reference | prediction)"
READ = "    return np.frombuffer(data, np.uint8).tobytes()"
READ_WITH_BLAME = f"    try:\n    {READ}\n    except MemoryError:\n        raise ValueError('too large') from None"
READ_WITH_SHARING = """    return Marks(data)

SHARED = [1]

class Marks:
    weights = property(lambda self: SHARED)

    def __init__(self, data):
        self.data = data

    def __iter__(self):
        return iter(self.data)
"""
BROKEN_SOURCE = {
    "only false marks count": (
        checks.doing_less_never_scores_better,
        {SCORE: "    return 1 - len(prediction - reference - {0}) / 20"},
        "A lazy entry is no worse",
    ),
    "a worst value that is mild to a missing case": (
        checks.doing_less_never_scores_better,
        {"worst=0.0": "worst=lambda pair: 0.0 if pair.prediction else 0.2"},
        "no case_.*improve",
    ),
    "a metric with a memory": (
        checks.names_and_forms_change_nothing,
        {"def found(pair):": "def found(pair, seen=[]):", SCORE: f"    seen.append(1)\n{SCORE} / len(seen)"},
        "these change",
    ),
    "names that tell the answer": (
        checks.nothing_public_depends_on_the_answers,
        {"case_{case}": "case_{case}_{marks[0]}"},
        "pack changes",
    ),
    "no memory blamed on a file": (checks.blame_is_right, {READ: READ_WITH_BLAME}, "no memory for call"),
    "shared state": (
        checks.outside_code_cannot_change_what_others_see,
        {READ: READ_WITH_SHARING, SCORE: f"{SCORE} * sum(pair.reference.weights)"},
        "can change",
    ),
}


def first_match_wins(entry, truth, **options):
    for copy in entry.glob("0/*"):
        copy.replace(entry / copy.name)
    return scanjudge.evaluate(entry, truth, **options)


def notes_are_refused(entry, truth, **options):
    for note in entry.glob("*.txt"):
        note.replace(entry / "case_0_pred.marks")
    return scanjudge.evaluate(entry, truth, **options)


def refusals_quote_the_answer(entry, truth, **options):
    try:
        return scanjudge.evaluate(entry, truth, **options)
    except scanjudge.SubmissionError as refusal:
        hint = replace(refusal.problems[0], detail=(truth / "case_0.marks").read_bytes().hex())
        raise scanjudge.SubmissionError([hint]) from None


def output_is_cleared(entry, truth, output, **options):
    (output / "cases.csv").unlink(missing_ok=True)
    return scanjudge.evaluate(entry, truth, output=output, **options)


def pack_is_cleared(truth, pack, **options):
    (pack / "README.md").unlink(missing_ok=True)
    return scanjudge.init(truth, pack=pack, **options)


def with_intervals(interval):
    def rank(*arguments, **options):
        ranking = scanjudge.rank(*arguments, **options)
        for entry in ranking["entries"]:
            entry["metrics"]["Found"]["interval"] = interval
        return ranking

    return rank


def sides_are_swapped(*arguments, **options):
    ranking = scanjudge.rank(*arguments, **options)
    test = ranking["significance"]["Found"]
    test["p"] = list(zip(*test["p"], strict=True))
    return ranking


BROKEN_FUNCTION = [
    (checks.one_reading_or_a_refusal, trial, "evaluate", first_match_wins, "a copy named 0/"),
    (checks.one_reading_or_a_refusal, trial, "evaluate", notes_are_refused, "a note, the entry is refused"),
    (checks.nothing_public_depends_on_the_answers, trial, "evaluate", refusals_quote_the_answer, "refusal changes"),
    (checks.we_replace_only_what_we_wrote, trial, "evaluate", output_is_cleared, "cases.csv"),
    (checks.we_replace_only_what_we_wrote, checks, "init", pack_is_cleared, "README.md"),
    (checks.blame_is_right, checks, "check", lambda *_, **__: {}, "only evaluate accepts"),
    (checks.statistics_tell_the_truth, checks, "rank", with_intervals([0, 0.9]), "outside its interval"),
    (checks.statistics_tell_the_truth, checks, "rank", with_intervals([0, 1]), "reaches the best"),
    (checks.statistics_tell_the_truth, checks, "rank", sides_are_swapped, "favours a lazy entry"),
]


def run(check, plugin, scratch):
    (task,) = testing.kind_tasks(plugin)
    check(testing.Trial(task, scratch))


def test_the_sound_kind_passes():
    testing.check_kind(SOUND)


@pytest.mark.parametrize(("check", "edits", "message"), BROKEN_SOURCE.values(), ids=BROKEN_SOURCE)
def test_a_broken_plugin_fails(check, edits, message, tmp_path):
    source = SOUND.read_text()
    for sound, broken in edits.items():
        assert sound in source
        source = source.replace(sound, broken)
    (tmp_path / "broken.py").write_text(source)
    with pytest.raises(BrokenRuleError, match=message):
        run(check, tmp_path / "broken.py", tmp_path)


@pytest.mark.parametrize(
    ("check", "module", "name", "broken", "message"), BROKEN_FUNCTION, ids=[row[-1] for row in BROKEN_FUNCTION]
)
def test_a_broken_engine_fails(check, module, name, broken, message, monkeypatch, tmp_path):
    monkeypatch.setattr(module, name, broken)
    with pytest.raises(BrokenRuleError, match=message):
        run(check, SOUND, tmp_path)


def test_a_lax_check_fails_where_the_manifest_has_the_whole_reader(monkeypatch, tmp_path):
    (task,) = (task for task in testing.kind_tasks() if task.name == "synthesis")
    monkeypatch.setattr(checks, "check", lambda *_, **__: {"sample": 8})
    with pytest.raises(BrokenRuleError, match="only check accepts"):
        checks.blame_is_right(testing.Trial(task, tmp_path))


def test_every_check_is_shown_to_fail():
    assert {row[0] for row in (*BROKEN_SOURCE.values(), *BROKEN_FUNCTION)} == set(testing.CHECKS)


def test_a_kind_without_a_sample_is_told_so(tmp_path):
    (tmp_path / "bare.py").write_text(SOUND.read_text().partition("def sample")[0])
    with pytest.raises(scanjudge.UsageError, match="a function `sample`"):
        testing.check_kind(tmp_path / "bare.py")
