"""File names: which ending says what, and which files are an operating system's litter."""

from __future__ import annotations

import unicodedata

# Split formats are listed so that they get a refusal with advice instead of counting as missing.
VOLUME_SUFFIXES = (".nii.gz", ".nii", ".mha", ".mha.gz", ".seg.nrrd", ".nrrd", ".mhd", ".nhdr")
PICTURE_SUFFIXES = (".png", ".tiff", ".tif")
IMAGE_SUFFIXES = VOLUME_SUFFIXES + PICTURE_SUFFIXES
ARRAY_SUFFIXES = (".npy", ".npz", ".csv")
_SUFFIXES = IMAGE_SUFFIXES + ARRAY_SUFFIXES
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "lost+found"}


def split_name(name: str) -> tuple[str, str]:
    """The identifier and the lower-case known suffix of a path's last part.

    Only known suffixes are removed, so `1.2.840.nii.gz` is case `1.2.840`. They are removed
    repeatedly, so `c1.mha.nii.gz` is case `c1`.
    """
    stem = unicodedata.normalize("NFC", name.rsplit("/", 1)[-1]).strip()
    outermost = ""
    while suffix := next((s for s in _SUFFIXES if stem[-len(s) :].lower() == s and len(stem) > len(s)), ""):
        stem, outermost = stem[: -len(suffix)], outermost or suffix
    return stem.strip(), outermost


def is_image(name: str) -> bool:
    return split_name(name)[1] in IMAGE_SUFFIXES


def is_litter(part: str) -> bool:
    """Hidden files, macOS resource forks, Office lock files and the like."""
    return part.lower() in _LITTER or part.startswith((".", "~$"))
