"""Generated volumes that are equal to one another, or to a reference."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from scanjudge.core.errors import Finding, count, excerpt
from scanjudge.tasks.ct_generation.summary import Summary

_SAME_FEATURES = 1e-5  # of a row's norm: more than engines differ by, far less than two volumes do


def repeated(prediction: Summary) -> list[Finding]:
    alike = defaultdict(list)
    for case, digest in prediction.digests.items():
        alike[digest].append(case)
    if len(alike) == len(prediction.digests):
        return []
    cause = f"volumes are repeated: {count(len(alike), 'distinct one')} among {len(prediction.digests)}"
    return [Finding("", cause, excerpt(" = ".join(cases[:4]) for cases in alike.values() if len(cases) > 1))]


def equal_to_references(reference: Summary, prediction: Summary) -> list[Finding]:
    """For the organiser only: it would tell a participant which scans are in the test set."""
    by_digest = {digest: case for case, digest in reference.digests.items()}
    sources = {
        case: by_digest.get(digest) if by_digest else _by_file_or_features(case, reference, prediction)
        for case, digest in prediction.digests.items()
    }
    equal = [f"{case} = {source}" for case, source in sources.items() if source is not None]
    return [Finding("", f"{count(len(equal), 'volume')} equal to a reference", excerpt(equal))] if equal else []


def _by_file_or_features(case: str, reference: Summary, prediction: Summary) -> str | None:
    """Prepared features of release 0.1 hold no digests of the voxels."""
    for source, sha256 in reference.sha256.items():
        if sha256 == prediction.sha256[case]:
            return source
    for source, row in reference.fvd.items():
        if np.linalg.norm(row - prediction.fvd[case]) < _SAME_FEATURES * np.linalg.norm(row):
            return source
    return None
