"""Runs jobs here, in a local pool or on Dask. The choice changes the time taken, never a score."""
