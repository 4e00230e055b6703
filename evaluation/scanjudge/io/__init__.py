"""The one reading layer: a file is read as its author meant it, or refused with the cause."""
