"""The sorts of content that any kind can read: images on a grid, and files of any other form."""
