"""The organiser's side as files: task files, layouts and splits."""
