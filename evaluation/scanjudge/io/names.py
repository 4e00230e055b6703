"""File names: which ending says what, and which files are an operating system's litter."""

import re
import unicodedata
from functools import lru_cache

DETACHED_SUFFIXES = (".mhd", ".nhdr", ".hdr", ".hdr.gz")  # headers whose voxels lie in another file
VOLUME_SUFFIXES = (".nii.gz", ".nii", ".mha", ".mha.gz", ".seg.nrrd", ".nrrd", ".mgz", ".mgh", *DETACHED_SUFFIXES)
PICTURE_SUFFIXES = (".png", ".tiff", ".tif")
IMAGE_SUFFIXES = VOLUME_SUFFIXES + PICTURE_SUFFIXES
ARRAY_SUFFIXES = (".npy", ".npz", ".csv")
# Images that cannot be read. They are known so that they get a refusal with advice instead of being passed over.
UNREAD_VOLUME_SUFFIXES = (
    ".dcm", ".ima", ".mnc", ".mnc.gz", ".gipl", ".gipl.gz", ".vtk", ".vti", ".mrc", ".nrrd.gz", ".nii.bz2", ".nii.zst",
    ".img", ".img.gz", ".raw", ".raw.gz", ".zraw",
)  # fmt: skip
UNREAD_PICTURE_SUFFIXES = (".jpg", ".jpeg", ".jp2", ".bmp", ".gif", ".webp", ".pgm", ".pbm", ".ppm")

_SUFFIXES = IMAGE_SUFFIXES + ARRAY_SUFFIXES
# Stored case lists have ids such as `aseg.mgz`, from `aseg.mgz.nii.gz`.
_INNER_SUFFIXES = tuple(suffix for suffix in _SUFFIXES if suffix not in (".mgz", ".mgh", ".hdr", ".hdr.gz"))
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "lost+found"}
_LABEL_WORDS = r"seg|segmentation|labels?|labelmap|mask|gt|truth|ground_?truth"
_OUTPUT_WORDS = rf"{_LABEL_WORDS}|pred|prediction|predicted|output|result"
_ROLE_WORDS = (
    rf"({_OUTPUT_WORDS}|ground|true|ref|reference|target|annotation|expert|manual|auto|real|fake|sct|synthetic"
    r"|generated|roi)s?(t[rs])?"
)


def _file_name(name: str) -> str:
    return unicodedata.normalize("NFC", name.rsplit("/", 1)[-1]).strip()


def _suffix(name: str, known: tuple[str, ...]) -> str:
    lower = name.lower()
    if not lower.endswith(known):
        return ""
    return next((suffix for suffix in known if lower.endswith(suffix) and len(name) > len(suffix)), "")


@lru_cache(maxsize=1024)  # a name is split dozens of times
def split_name(name: str) -> tuple[str, str]:
    """The identifier and the lower-case known suffix of a path's last part.

    Only known suffixes are removed, so `1.2.840.nii.gz` is case `1.2.840`. They are removed
    repeatedly, so `c1.mha.nii.gz` is case `c1`.
    """
    stem = _file_name(name)
    outermost = suffix = _suffix(stem, _SUFFIXES)
    while suffix:
        stem = stem[: -len(suffix)]
        suffix = _suffix(stem, _INNER_SUFFIXES)
    return stem.strip(), outermost


def split_unread(name: str) -> tuple[str, str]:
    """Like `split_name`, for an image in a format that cannot be read. Any other file gets no suffix."""
    stem = _file_name(name)
    suffix = _suffix(stem, UNREAD_VOLUME_SUFFIXES + UNREAD_PICTURE_SUFFIXES)
    return stem[: len(stem) - len(suffix)].strip(), suffix


def without_ending(stem: str) -> str:
    """Without what tools append to a case's name: `c1_seg`, `c1-label`, `c1_0000` and `c1_0000_pred` give `c1`."""
    return re.sub(rf"(?i)(?<=.)(_0000)?([-_. ]({_OUTPUT_WORDS})){{0,2}}$", "", stem, count=1)


def names_labels(stem: str) -> bool:
    """Whether a file is called `segmentation`, `mask` or the like, and so takes its case from its folder."""
    return re.fullmatch(_LABEL_WORDS, stem, re.IGNORECASE) is not None


def names_output(stem: str) -> bool:
    """Likewise in a submission, where `prediction` and `output` count too."""
    return re.fullmatch(_OUTPUT_WORDS, stem, re.IGNORECASE) is not None


def words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))


def role_words(text: str) -> frozenset[str]:
    """Those that tell a prediction from its reference, and never one case from another."""
    return frozenset(word for word in words(text) if re.fullmatch(_ROLE_WORDS, word))


def is_picture(name: str) -> bool:
    return name.lower().endswith(PICTURE_SUFFIXES + UNREAD_PICTURE_SUFFIXES)


def is_image(name: str) -> bool:
    return split_name(name)[1] in IMAGE_SUFFIXES


def is_litter(part: str) -> bool:
    """Hidden files, macOS resource forks, Office lock files and the like."""
    return part.lower() in _LITTER or part.startswith((".", "~$"))
