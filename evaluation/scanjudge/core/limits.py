"""Bounds on what a submission may ask the evaluator to read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """The defaults lie above real use: 3,000 full-size CTs, in a zip of 100 GB."""

    max_voxels: int = 1 << 30  # per file; 1024 x 1024 x 1024
    max_files: int = 100_000  # files and folders, or members of a zip
    max_bytes: int = 4 * 10**12  # all members of a zip, expanded
    max_depth: int = 32  # folders above a file


DEFAULT_LIMITS = Limits()
