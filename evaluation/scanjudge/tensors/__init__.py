"""Scores segmentations that are in memory. Tensors are known by their methods, so nothing here imports torch."""
