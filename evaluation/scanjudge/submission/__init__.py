"""The participant's side as files: discover, route, validate and check."""
