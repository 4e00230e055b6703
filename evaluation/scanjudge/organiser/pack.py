"""What the participants' pack should hold. Only text that `init` wrote is ever replaced."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from scanjudge.core.errors import ChallengeError, Finding
from scanjudge.engine.load import LoadedTask
from scanjudge.submission.manifest import INSTRUCTIONS, MANIFEST, Manifest, instructions, manifest_text

_BESIDE_README = "SUBMITTING.md"
_START = "<!-- `scanjudge init` rewrites this part. Add your own text above or below it. -->"
_SECTION = re.compile(rf"{re.escape(_START)}\r?\n(?P<text>.*?)<!-- end of part (?P<digest>\w+) -->".encode(), re.DOTALL)


def pack_files(pack: Path, tasks: Sequence[LoadedTask]) -> tuple[dict[Path, bytes], list[Finding]]:
    """Each file's new content, and warnings. Nothing is written yet."""
    manifest = pack / MANIFEST
    if manifest.exists() and not _is_untouched_manifest(manifest):
        raise _in_the_way(manifest)
    files = {manifest: manifest_text(tasks).encode()}
    text = instructions([task.rules for task in tasks]).encode()
    readme, beside = pack / INSTRUCTIONS, pack / _BESIDE_README
    for_readme, for_beside = _with_section(readme, text), _with_section(beside, text)
    if for_beside and (beside.exists() or not for_readme):
        files[beside] = for_beside
    if for_readme:
        return files | {readme: for_readme}, []
    if not for_beside:
        raise _in_the_way(beside)
    cause = f"the pack's {INSTRUCTIONS} is not as `init` wrote it, so it stays, and {beside.name} has today's rules"
    return files, [Finding.general(cause, fix="Make sure that the two agree.")]


def _in_the_way(path: Path) -> ChallengeError:
    return ChallengeError(
        f"{path} is not as `init` wrote it, so it is not replaced. Move it, or choose another folder with --pack."
    )


def _is_untouched_manifest(path: Path) -> bool:
    try:
        content = _with_unix_lines(path.read_bytes())
        manifest = Manifest.model_validate_json(content)
    except (OSError, ValidationError):
        return False
    return manifest.model_dump_json(indent=1).encode() == content.strip()


def _with_section(path: Path, text: bytes) -> bytes | None:
    """The file with `text` in place of the section that `init` wrote. None if it has none, or that was edited."""
    section = f"{_START}\n".encode() + text + f"<!-- end of part {_digest(text)} -->".encode()
    if not path.exists():
        return section + b"\n"
    content = path.read_bytes() if path.is_file() else b""
    if _with_unix_lines(content) == text:
        return section + b"\n"
    found = _SECTION.search(content)
    if found is None or _digest(found["text"]) != found["digest"].decode():
        return None
    return content[: found.start()] + section + content[found.end() :]


def _digest(text: bytes) -> str:
    return hashlib.sha256(_with_unix_lines(text)).hexdigest()[:12]


def _with_unix_lines(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n")
