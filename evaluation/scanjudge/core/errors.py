"""What can go wrong, who is at fault, and how it is told without giving hidden data away."""

import errno
import re
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePath
from typing import Self

_MACHINE_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENFILE, errno.EIO, errno.ESTALE}
# Compiled libraries and the dynamic loader have no exception type for a failed allocation, only their words.
_NO_MEMORY = re.compile(
    r"bad_alloc|(failed to|can't|cannot) (allocate|map segment|start new thread)|(out of|not enough) memory"
    r"|_MEM(ORY)?_ERROR|_alloc_\w+ returned",
    re.IGNORECASE,
)


def printable(text: str, limit: int = 400) -> str:
    """One bounded line without control characters, so that a file name cannot forge log lines."""
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text[: limit + 1])
    return shown if len(text) <= limit else shown[:limit] + "..."


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def excerpt(items: Iterable[object], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


@dataclass(frozen=True)
class Finding:
    """One problem or notice.

    `cause` and `fix` are fixed wording that anyone may read. `subject` names the case or file and
    `detail` quotes values from it; both are withheld under `hide_cases`.
    """

    subject: str
    cause: str
    detail: str = ""
    fix: str = ""

    @classmethod
    def general(cls, cause: str, detail: str = "", fix: str = "") -> Self:
        """A finding about no one case or file."""
        return cls("", cause, detail, fix)

    def __str__(self) -> str:
        subject = f"{printable(self.subject)}: " if self.subject else ""
        detail = f" ({printable(self.detail, 600)})" if self.detail else ""
        return f"{subject}{self.cause}{detail}. {self.fix}".rstrip()


def tally(findings: Iterable[Finding]) -> list[str]:
    """Counts and causes only, the most frequent first."""
    counts = Counter((f.cause, f.fix, bool(f.subject)) for f in findings)
    return [
        f"{count(n, 'case') + ': ' if named else ''}{cause}. {fix}".rstrip()
        for (cause, fix, named), n in counts.most_common()
    ]


class BadFileError(Exception):
    """A file that cannot be used. Whoever asked for the file knows whose fault that is."""

    def __init__(self, cause: str, detail: str = "", fix: str = "") -> None:
        self.cause, self.detail, self.fix = cause, detail, fix

    def about(self, subject: str) -> Finding:
        return Finding(subject, self.cause, self.detail, self.fix)

    def __str__(self) -> str:
        return str(Finding.general(self.cause, self.detail, self.fix))


class LimitError(BadFileError):
    """A file past one of the configured limits."""


class ScanjudgeError(Exception):
    """A run that ended without scores."""

    exit_code = 1


class UsageError(ScanjudgeError, ValueError):
    """The options make no sense."""

    exit_code = 2


class SubmissionError(ScanjudgeError):
    """The submission is refused. The text lists every problem; its last line stands alone."""

    exit_code = 3
    advice = ""  # for someone who chose the options, as a participant does not

    def __init__(self, problems: Sequence[Finding], hide_cases: bool = False) -> None:
        self.problems, self.hide_cases = tuple(problems), hide_cases

    def __str__(self) -> str:
        causes = tally(self.problems)
        lines = causes if self.hide_cases else [str(problem) for problem in self.problems]
        if len(lines) == 1:
            return f"Submission refused: {lines[0]} {self.advice}".rstrip()
        example = "" if self.hide_cases else f" First: {lines[0]}"
        summary = f"Submission refused, {count(len(self.problems), 'problem')}. {' '.join(causes[:3])}{example}"
        return "\n".join([*(f"  {line}" for line in lines), f"{summary} {self.advice}".rstrip()])


class ChallengeError(ScanjudgeError):
    """The organiser's side is at fault: ground truth, settings, weights or folders."""

    exit_code = 4


class MissingDataError(ChallengeError, FileNotFoundError):
    """A manifest, or a case file that it lists, is absent."""


class MachineError(ChallengeError):
    """The evaluator's disk is full or failing, or it may open no more files."""


class GroundTruthError(ChallengeError):
    """A reference that cannot be used.

    Participants read this error too, so the text never quotes the file's content. `finding` has it all.
    """

    def __init__(self, finding: Finding, hide_cases: bool = False) -> None:
        self.finding, self.hide_cases = finding, hide_cases

    def __str__(self) -> str:
        subject = "a file" if self.hide_cases else printable(self.finding.subject)
        return (
            f"The ground truth is at fault, not the submission: {subject}: {self.finding.cause}. "
            "The organiser can run `scanjudge prepare` for the details."
        )


class PluginError(GroundTruthError):
    """A plug-in failed. What it said may quote the ground truth, so that too is in `finding` only."""

    def __str__(self) -> str:
        case = "a case" if self.hide_cases else printable(self.finding.subject)
        return (
            f"The challenge is at fault, not the submission: {case}: {self.finding.cause}. "
            "The organiser can run again with SCANJUDGE_DEBUG=1 for the details."
        )


def raise_if_machine_fault(error: BaseException) -> None:
    """Call this before blaming a file for a library's exception.

    Raises `MemoryError` or `MachineError` if lack of memory or disk caused `error`, however it was wrapped since.
    """
    link: BaseException | None = error
    while link:
        if isinstance(link, MemoryError | MachineError):
            raise link from None
        if isinstance(link, OSError) and link.errno in _MACHINE_ERRNOS:
            cause = f"The evaluator's disk or system failed, not the submission ({link.strerror})"
            raise MachineError(f"{cause}. Make room in the output and temporary folders, and run again.") from None
        # An OSError's whole text has the name of the file, which anyone may choose.
        wording = (isinstance(link, OSError) and link.strerror) or link
        if not isinstance(link, BadFileError | ScanjudgeError) and _NO_MEMORY.search(str(wording)):
            raise MemoryError from None
        link = link.__context__


def is_out_of_memory(error: BaseException) -> bool:
    """Goes by name and wording, so that it needs no torch."""
    by_wording = isinstance(error, RuntimeError) and bool(_NO_MEMORY.search(str(error)))
    return by_wording or isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"


@contextmanager
def blame_machine() -> Iterator[None]:
    """Lack of memory or disk leaves the block as `MemoryError` or `MachineError`, and anything else as it is."""
    try:
        yield
    except ScanjudgeError:
        raise
    except Exception as error:
        raise_if_machine_fault(error)
        raise


@contextmanager
def blame_plugin(subject: str, what: str, passing: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Whatever a plug-in's code raises becomes the challenge's fault, but for `passing`. `what` names the code."""
    try:
        yield
    except passing:
        raise
    except (Exception, SystemExit) as error:
        raise_if_machine_fault(error)
        place = traceback.extract_tb(error.__traceback__)[-1]
        detail = f"{error}; in {PurePath(place.filename).name}, line {place.lineno}"
        raise PluginError(Finding(subject, f"{what} raised {type(error).__name__}", detail)) from None


@contextmanager
def for_the_organiser() -> Iterator[None]:
    """No participant reads the errors of this block, so they can say all that is known."""
    try:
        yield
    except GroundTruthError as error:
        culprit = "A plug-in" if isinstance(error, PluginError) else "The ground truth"
        raise ChallengeError(f"{culprit} is at fault: {error.finding}") from None


@contextmanager
def blame_ground_truth(subject: str) -> Iterator[None]:
    try:
        yield
    except BadFileError as error:
        raise GroundTruthError(error.about(subject)) from None


@contextmanager
def blame_submission(subject: str) -> Iterator[None]:
    try:
        yield
    except BadFileError as error:
        raise SubmissionError([error.about(subject)]) from None
