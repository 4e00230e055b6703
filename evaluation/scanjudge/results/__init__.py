"""Typed results, and writing and reading a result folder."""
