"""Where the files of an input lie: one for each case, or one for all."""
