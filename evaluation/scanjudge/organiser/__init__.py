"""The organiser's commands, from a folder of ground truth to an image, and the participant's check."""
