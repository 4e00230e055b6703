"""What a kind may offer beside its scores. Each offer has a default, so a kind lists only those that it changes."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from scanjudge.contract.definition import Definition
from scanjudge.contract.task import AnyScoring, AnyTask, Context, Gathered
from scanjudge.core.errors import Finding
from scanjudge.core.types import Array
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import Layout
from scanjudge.results.entries import Entry
from scanjudge.results.keys import Key


class Model(Protocol):
    """A predictor, wherever it runs. It is handed images only. A call that fails raises `BadFileError`."""

    @property
    def batch_size(self) -> int: ...

    def predict(self, image: Array) -> Array:
        """The result for one float32 image, channels first."""

    def predict_each(self, images: Array) -> Array:
        """The stacked results for a stack of images. These may have any type: they become float32 batch by batch."""


class ModelCase(Protocol):
    """The images behind one saved file."""

    @property
    def name(self) -> str: ...

    @property
    def file_name(self) -> str: ...

    def images_key(self) -> str:
        """Changes whenever the images do."""

    def calls(self, model: Model) -> int:
        """How many results there will be."""

    def results(self, model: Model) -> Iterator[Array]:
        """The model's result for each call. Raises `BadFileError` for one that could not be scored."""

    def file_content(self, results: Sequence[Array]) -> bytes:
        """The file that a participant would send."""


@dataclass(frozen=True)
class Series:
    """Cases for which the model is loaded once, and whose files share a folder."""

    cases: Sequence[ModelCase]
    folder: str = ""  # below predictions/
    title: str = "Predicting"
    load_arguments: Mapping[str, object] = field(default_factory=dict)  # `load()` gets those that it names
    on_start: Callable[[], None] = lambda: None  # called once the folder holds no stale prediction


@dataclass(frozen=True)
class Schedule:
    """All that one run predicts. Its input has been checked as far as headers allow."""

    series: Sequence[Series]
    go_on_after_failure: bool = False
    layout: Layout | None = None
    # They replace the task's, and are asked for once the files are saved.
    scoring_settings: Callable[[], Mapping[str, object]] = dict


@dataclass(frozen=True)
class Request:
    """The options of `predict` that are a kind's to interpret. The data root, layout and split are in the task."""

    predictions: Path
    score: bool
    on_missing: str | None = None
    datasets: Sequence[str] = ()
    seed: int | None = None
    corruption_seed: int | None = None
    weights: str | Path | None = None
    offline: bool = False
    workers: int | None = None


Scheduler = Callable[[Definition, Request], Schedule]


Cell = str | float | None


class Offer:
    pass


@dataclass(frozen=True)
class Recognition(Offer):
    """Asked where task.yaml names no kind."""

    fits: Callable[[TaskFolder], bool] = lambda folder: False
    is_case_file: Callable[[str], bool] = lambda name: False  # beside images, which always are
    # Whether a file in the folder declares all of it to be one task of this kind, whatever its images suggest.
    is_declared: Callable[[Path], bool] = lambda folder: False
    # Whether it could read files that alone suggest another kind. `--metric` then chooses it, by naming its metrics.
    could_read: Callable[[TaskFolder], bool] = lambda folder: False


@dataclass(frozen=True)
class StarterLines:
    """A kind's lines in the two files that `init` writes. Those on the metrics and their settings are added."""

    spec: Sequence[str] = ()
    task: Sequence[str] = ()
    has_metrics: bool = False  # `spec` has the line on `metrics`


def quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)  # JSON is YAML, and keeps any name as text


@dataclass(frozen=True)
class Starter(Offer):
    lines: Callable[[AnyTask], StarterLines] = lambda task: StarterLines()


@dataclass(frozen=True)
class Audit(Offer):
    """What `init`, `prepare` and the image's check do for the organiser."""

    # Lazy predictions, whose scores the organiser is told. By default the empty one, or else the reference.
    stand_ins: Sequence[str] | None = None
    of_stand_in: Callable[[AnyScoring], list[Finding]] = lambda scoring: []  # what the first of those shows
    of_references: Callable[[AnyTask, Context], list[Finding]] = lambda task, context: []
    # Raises `ChallengeError` if the four decimals of metrics.json could not tell entries apart.
    require_publishable: Callable[[AnyTask, Context], None] = lambda task, context: None
    write_perfect: Callable[[AnyTask, Path], None] | None = None  # a submission; by default, copies of the references


@dataclass(frozen=True)
class Report(Offer):
    section: Path | str = ""  # a Jinja file or text, given `task` and `pictures`
    pictures: Callable[[AnyScoring, Gathered], Mapping[str, object]] = lambda scoring, gathered: {}
    part_title: str = "part"  # what a key's part is: a region, a dataset


@dataclass(frozen=True)
class Shipment:
    """What an image needs of a task, beside its task files and plug-ins."""

    summary: str = ""  # for the image's list of contents
    settings_files: Sequence[Path] = ()  # that anyone may read, such as a local model
    companion_files: Sequence[Path] = ()  # hidden, and for references that are mounted later, such as prompts
    prepared_files: Sequence[Path] = ()  # with any of these, an image can do without the task's other data
    superseded_folders: Sequence[Path] = ()  # that only `prepare` reads, and whose store is up to date


@dataclass(frozen=True)
class Preparing(Offer):
    """For a kind that runs networks. `prepare` stores what need not be computed for each submission."""

    prepare: Callable[[AnyTask, Context], list[Finding]] = lambda task, context: []
    shipment: Callable[[AnyTask], Shipment] = lambda task: Shipment()
    pip_extras: Sequence[str] = ()


@dataclass(frozen=True)
class Table:
    """A table that `rank` prints, shows and writes as `<name>.csv`."""

    name: str
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Gain:
    """Positive when the entry is better than the baseline."""

    gain: float
    interval: list[float] | None


@dataclass(frozen=True)
class Ranked:
    """One task of a ranking. `gain` is an entry's over the baseline, in a key that both have."""

    task: str
    entries: Sequence[Entry]  # the best first
    baseline: Entry | None
    excluded: Collection[str]  # the cases that the overall keys leave out
    gain: Callable[[Entry, Key], Gain]


@dataclass(frozen=True)
class Additions:
    tables: Sequence[Table] = ()
    values: Mapping[str, Sequence[object]] = field(default_factory=dict)  # lists for ranking.json
    notices: Sequence[str] = ()
    caption: str = ""  # for the paper's table
    seed_sd: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # for it too: key -> entry -> SD


@dataclass(frozen=True)
class Leaderboard(Offer):
    additions: Callable[[Ranked], Additions] = lambda ranked: Additions()


@dataclass(frozen=True)
class Predicting(Offer):
    """`scanjudge predict` needs it. `scheduler` is asked for late, so that it can import what it needs."""

    scheduler: Callable[[], Scheduler] | None = None
