"""The records of the built-in metrics, by family.

The kernels are slow to import, and `check` and `rank` need the records only, so functions import what they need.
"""
