"""Points: found points against marked ones within a radius, and named landmarks."""

WHOLE_SETS = True
