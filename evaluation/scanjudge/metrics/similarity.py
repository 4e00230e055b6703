"""Similarity of two embeddings."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike


def clip_score(reference: ArrayLike, prediction: ArrayLike) -> float:
    """max(0, 100 cos) between two vectors, from 0 to 100; higher is better. A zero vector raises."""
    a, b = np.asarray(reference, np.float64), np.asarray(prediction, np.float64)
    if a.ndim != 1 or a.shape != b.shape:
        raise ValueError(f"expected two vectors of one length, got shapes {a.shape} and {b.shape}")
    norms = float(np.linalg.norm(a) * np.linalg.norm(b))
    if not 0 < norms < np.inf:
        raise ValueError("an embedding is zero or not finite")
    return min(100.0, max(0.0, 100 * float(a @ b) / norms))
