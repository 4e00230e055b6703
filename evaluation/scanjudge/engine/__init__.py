"""Loads, measures, reduces and resamples a task of any kind."""
