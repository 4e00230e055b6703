"""The sorts of images on a grid that any kind can read."""
