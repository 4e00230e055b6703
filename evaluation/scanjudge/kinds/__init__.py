"""A folder for each built-in kind of task. Its kind.py has the `KIND` that the registry finds."""
