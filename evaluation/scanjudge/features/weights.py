"""Finds weight files: in the organiser's folder, in the local store, or by fetching them once."""

import logging
import os
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from scanjudge.core.console import log
from scanjudge.core.errors import ChallengeError, Finding
from scanjudge.core.schema import settings_file
from scanjudge.io.folders import write_text
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source

_CUT_OFF_CTNET_BYTES = 840_000


class UnavailableError(ChallengeError):
    """A weight file is neither at hand nor can it be fetched."""

    reason = ""


@dataclass(frozen=True)
class Published:
    """A file under its published name. `sha256` may be a prefix, as in PyTorch's file names."""

    name: str
    repo: str = ""
    revision: str | None = None
    url: str = ""
    sha256: str = ""
    optional: bool = False
    unique_name: bool = True  # otherwise it must lie in a folder named after its repository
    advice: str = ""

    @property
    def label(self) -> str:
        return f"{self.repo}/{self.name}" if self.repo else self.name

    def unavailable(self, reason: str) -> UnavailableError:
        place = self.name if self.unique_name else self.label
        origin = self.url or (f"https://huggingface.co/{self.repo}" if self.repo else "")
        fetch = f"run `scanjudge prepare` on a machine that reaches {origin}; " if origin else ""
        advice = f"{self.advice} " if self.advice else ""
        error = UnavailableError(
            f"The weights {self.label} are not available ({reason}). {advice}"
            f"Ways out: put the file at DIR/{place} and pass --weights DIR (for the image, DIR is weights/); {fetch}"
            "or choose another backbone, or fewer metrics, in eval_spec.yaml."
        )
        error.reason = reason
        return error


@dataclass(frozen=True)
class WeightFile:
    label: str
    path: Path
    sha256: str
    revision: str | None = None  # the one that was asked for

    @classmethod
    def checked(cls, label: str, path: Path, revision: str | None = None) -> Self:
        with settings_file(label):
            sha256 = Source.of(path).sha256()
        if fault := _container_fault(path):
            raise ChallengeError(f"The weight file {label} {fault}")
        return cls(label, path.absolute(), sha256, revision)


def _container_fault(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(512).lstrip().lower()
    if not start:
        return "is empty. Download it again."
    if start.startswith((b"<!doctype", b"<html")):
        return (
            "is an HTML page, not weights: the link answered with a warning or a quota page. Download it in a browser."
        )
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not weights. Run `git lfs pull`."
    if start.startswith(b"pk\x03\x04") and not zipfile.is_zipfile(path):
        if path.stat().st_size == _CUT_OFF_CTNET_BYTES:
            return (
                "is cut off at 840,000 bytes, like the copy in the official VLM3D repository; the whole file has over "
                "50 MB. Ask the VLM3D organisers for it, or use the backbone ctnet_imagenet."
            )
        return "is cut off. Download it again."
    return ""


def store_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111 (must not raise)
    return Path(os.environ.get("SCANJUDGE_HOME") or cache / "scanjudge")


@dataclass
class WeightStore:
    """A file that is not supplied counts as present if it is among the `exported` ones, whose content is not needed."""

    supplied: Path | None = None
    offline: bool = False
    exported: Sequence[WeightFile] = ()
    notices: list[Finding] = field(default_factory=list)
    _fetched: set[Published] = field(default_factory=set)
    _hub_is_blocked: bool = False

    def get(self, published: Published) -> WeightFile:
        file = self.find(published)
        assert file is not None, "only an optional file can be absent"
        return file

    def find(self, published: Published) -> WeightFile | None:
        if self.supplied and not self.supplied.is_dir():
            raise ChallengeError(f"The weights folder {self.supplied} does not exist, or is no folder.")
        wanted = published.label, published.revision
        file = next((file for file in self.exported if (file.label, file.revision) == wanted), None)
        if supplied := self.supplied_path(published):
            file = WeightFile.checked(published.label, supplied, published.revision)
        if file:
            if not file.sha256.startswith(published.sha256):
                cause = f"the supplied {published.label} is not the published file, so the scores are not comparable"
                self.notices.append(Finding.general(cause))
            return file
        path = self._stored(published)
        if path is None:
            return None
        try:
            file = WeightFile.checked(published.label, path, published.revision)
            _check_pin(published, file)
        except ChallengeError as error:
            if published.repo and published not in self._fetched:  # the hub's cache is not ours alone
                raise ChallengeError(f"{error} Delete {path.resolve()} to fetch it anew.") from None
            with suppress(OSError):
                path.resolve().unlink()
                path.unlink()  # the hub's link to it
            raise
        return file

    def supplied_path(self, published: Published) -> Path | None:
        if self.supplied is None:
            return None
        folders = [published.repo, published.repo.rpartition("/")[2]] if published.repo else []
        paths = [self.supplied / folder / published.name for folder in folders]
        flat = self.supplied / published.name
        if published.unique_name or (
            published.sha256 and flat.is_file() and Source.of(flat).sha256() == published.sha256
        ):
            paths.append(flat)
        return next((path for path in paths if path.is_file()), None)

    def _stored(self, published: Published) -> Path | None:
        may_fetch = not self.offline and os.environ.get("HF_HUB_OFFLINE", "0").lower() in ("0", "false", "")
        reason = "fetching is switched off" if published.repo or published.url else "it has no open download"
        if published.repo:
            from huggingface_hub import hf_hub_download, try_to_load_from_cache
            from huggingface_hub.errors import RemoteEntryNotFoundError

            cached = try_to_load_from_cache(published.repo, published.name, revision=published.revision)
            if isinstance(cached, str):
                return Path(cached)
            if published.optional and (cached is not None or not may_fetch or self._hub_is_blocked):
                return None
            if may_fetch:
                log.info("Fetching %s", published.label)
                logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
                try:
                    path = Path(hf_hub_download(published.repo, published.name, revision=published.revision))
                except Exception as error:  # the hub's client has no common base for network failures
                    is_absent = isinstance(error, RemoteEntryNotFoundError)
                    # Then the cache decides, as it does offline. A model that is half fetched may still lack the file.
                    self._hub_is_blocked = not is_absent and not self._fetched
                    if published.optional and (is_absent or self._hub_is_blocked):
                        return None
                    reason = f"the model hub did not deliver it: {type(error).__name__}"
                else:
                    self._fetched.add(published)
                    self._hub_is_blocked = False
                    return path
        elif published.url:
            path = store_folder() / "weights" / published.name
            if path.is_file():
                return path
            if may_fetch:
                log.info("Fetching %s", published.label)
                import pooch

                pooch.get_logger().setLevel(logging.ERROR)
                try:  # pooch takes no prefix of a hash, so `_check_pin` does the checking
                    pooch.retrieve(published.url, None, path.name, path.parent)
                    if not published.sha256 and not _pin(published.label, published.revision).exists():
                        write_text(_trial_mark(path), "")
                    return path
                except OSError as error:
                    reason = f"the download failed: {type(error).__name__}"
        raise published.unavailable(reason)


def _pin(label: str, revision: str | None) -> Path:
    return store_folder() / "hashes" / fingerprint(label, revision)


def _trial_mark(download: Path) -> Path:
    return store_folder() / "hashes" / f"{fingerprint(str(download.absolute()))}.untried"


@contextmanager
def on_trial(files: Iterable[WeightFile]) -> Iterator[None]:
    """A download with no known hash may be anything. If it fails at its first use, it and its pin are forgotten."""
    untried = [file for file in files if _trial_mark(file.path).exists()]
    try:
        yield
    except ChallengeError:
        for file in untried:
            with suppress(OSError):
                file.path.unlink()
                _pin(file.label, file.revision).unlink()
        raise
    finally:
        for file in untried:
            with suppress(OSError):  # an image's store is read-only
                _trial_mark(file.path).unlink()


def _check_pin(published: Published, file: WeightFile) -> None:
    """A fetched file must have its published hash or, if none is known, the hash that it had at first."""
    record = _pin(published.label, published.revision)
    expected = published.sha256 or (record.read_text().strip() if record.is_file() else "")
    if not file.sha256.startswith(expected):
        accept = "" if published.sha256 else f" To accept the new file, delete {record}."
        raise ChallengeError(
            f"The weights {published.label} have the SHA-256 {file.sha256}, not the pinned {expected}.{accept}"
        )
    if not expected:
        try:
            write_text(record, file.sha256 + "\n")
        except OSError as error:
            raise ChallengeError(f"{record.parent} cannot be written ({error.strerror}). Set SCANJUDGE_HOME.") from None
