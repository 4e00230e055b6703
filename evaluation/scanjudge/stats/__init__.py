"""The bootstrap, paired tests and ranks, on arrays."""
