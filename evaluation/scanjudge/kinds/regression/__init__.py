"""Numbers by case, and survival."""

WHOLE_SETS = True
