"""Segmentation: label maps on the reference's grid, scored per case and region."""
