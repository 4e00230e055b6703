"""The store of exported networks, `SCANJUDGE_HOME/networks`. With it, scoring needs neither torch nor the weights.

Each network has a folder, named by the hash of its weights and of the code that defines it. `index.json` lists the
weight files that were exported, so that their hashes are known after the files are gone.
"""

import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, JsonValue, ValidationError

from scanjudge.core.console import log
from scanjudge.core.errors import BadFileError, ChallengeError
from scanjudge.core.pip_extras import MissingExtraError
from scanjudge.features.backbones import OPEN_CLIP, Network
from scanjudge.features.sessions import Reach, Stages
from scanjudge.features.weights import WeightFile, store_folder
from scanjudge.io.folders import write_json
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.io.text import parse_json

PARTS_FILE = "network.json"


class ExportError(ChallengeError):
    """The network works, but only on torch."""


class _Contents(BaseModel):
    """A network's PARTS_FILE."""

    format: Literal[1] = 1
    parts: dict[str, list[tuple[str, Reach | None]]]
    sha256: dict[str, str]


class Index(BaseModel):
    format: Literal[1] = 1
    files: list[WeightFile] = []
    repositories: dict[str, str] = {}  # what open_clip's built-in names stand for
    configs: dict[str, JsonValue] = {}  # open_clip's, by their SHA-256; each names its model's other files


def has_ct_extra() -> bool:
    return all(map(find_spec, ("torch", "torchvision", "open_clip", "pytorch_fid", "onnx", "onnxruntime")))


def _root() -> Path:
    return store_folder().absolute() / "networks"


@cache
def _code_hash() -> str:
    sources = sorted(Path(__file__).with_name("networks").glob("*.py"))
    return fingerprint([path.read_text("utf-8") for path in sources])


def folder(network: Network) -> Path:
    return _root() / f"{network.name}-{fingerprint(_code_hash(), network.hashes)[:24]}"


def exists(network: Network) -> bool:
    return (folder(network) / PARTS_FILE).is_file()


def stages(network: Network) -> dict[str, Stages]:
    """Each part's files, in the order in which they run. A damaged file could still run, so all are hashed."""
    home = folder(network)
    with suppress(OSError, ValidationError, BadFileError):
        contents = _Contents.model_validate_json((home / PARTS_FILE).read_bytes())
        if contents.sha256 == _hashes(home / name for name in contents.sha256):
            return {name: [(home / file, reach) for file, reach in part] for name, part in contents.parts.items()}
    raise ChallengeError(f"The exported network in {home} is damaged. Delete that folder and run `scanjudge prepare`.")


def _hashes(paths: Iterable[Path]) -> dict[str, str]:
    return {path.name: Source.of(path).sha256() for path in paths}


def ensure(network: Network) -> None:
    """Exports the network unless that has been done. A folder appears whole or not at all."""
    if exists(network):
        return
    if not has_ct_extra():
        raise MissingExtraError("ct", f"Exporting the network {network.name}")
    from filelock import FileLock

    from scanjudge.features.networks.export import UnexportableError, write_part

    try:
        _root().mkdir(parents=True, exist_ok=True)
        with FileLock(_root() / "lock"), tempfile.TemporaryDirectory(dir=_root()) as scratch:
            if exists(network):  # another worker held the lock
                return
            log.info("Exporting %s for the CPU, once", network.name)
            draft = Path(scratch, "network")
            draft.mkdir()
            parts = {
                name: [(path.name, reach) for path, reach in write_part(part, draft / name)]
                for name, part in network.backbone.build(network.paths).items()
            }
            contents = _Contents(parts=parts, sha256=_hashes(draft.iterdir()))
            write_json(draft / PARTS_FILE, contents.model_dump(mode="json"))
            draft.rename(folder(network))
    except OSError as error:
        raise ExportError(
            f"The network {network.name} cannot be exported to {_root()} ({error.strerror}); set SCANJUDGE_HOME."
        ) from None
    except UnexportableError as error:
        raise ExportError(f"The network {network.name} cannot be exported: {error}.") from None


def index() -> Index:
    with suppress(OSError, ValidationError):
        return Index.model_validate_json((_root() / "index.json").read_bytes())
    return Index()


def remember(network: Network, repositories: Mapping[str, str]) -> None:
    """Notes that the network's files have been exported, in place of earlier files of the same name and revision."""
    before, files = index(), dict(network.files)
    latest = {(file.label, file.revision): file for file in (*before.files, *files.values())}
    configs = {files["config"].sha256: config_in(files["config"])} if network.name == OPEN_CLIP else {}
    after = Index(
        files=list(latest.values()),
        repositories={**before.repositories, **repositories},
        configs=before.configs | configs,
    )
    if after != before:
        try:
            write_json(_root() / "index.json", after.model_dump(mode="json"))
        except OSError as error:
            raise ExportError(f"{_root()} cannot be written ({error.strerror}); set SCANJUDGE_HOME.") from None


def config_in(file: WeightFile) -> Any:
    """The content of an open_clip configuration, whose file may be gone once its network has been exported."""
    return index().configs.get(file.sha256) or parse_json(file.path.read_bytes())


def replaced_files() -> set[Path]:
    """The weight files that an image without torch can do without."""
    return {file.path.resolve() for file in index().files}
