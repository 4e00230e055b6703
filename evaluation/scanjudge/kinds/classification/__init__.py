"""Classification: one table of probabilities or classes, against a table of labels."""

WHOLE_SETS = True
