"""The records of the built-in metrics, by family."""
