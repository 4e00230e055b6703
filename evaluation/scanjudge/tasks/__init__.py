"""One folder per kind of task. Each implements the protocol in `base`."""
