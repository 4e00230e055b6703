"""Detection: a map of scored candidates per case, against a mask of lesions."""
