"""Masks and surfaces in compact forms, and the compiled kernels that work on them."""
