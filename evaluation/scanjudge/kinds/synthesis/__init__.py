"""Synthesis: a volume per case, compared voxel by voxel with its reference."""
