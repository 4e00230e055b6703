"""Registration: a displacement field for each pair of images, judged by their labels and landmarks."""

WHOLE_SETS = True  # its cases come from a list of pairs, so two files alone are never such a task
