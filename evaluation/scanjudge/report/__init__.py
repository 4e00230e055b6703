"""The report of one result. Each kind of task brings its own section."""
