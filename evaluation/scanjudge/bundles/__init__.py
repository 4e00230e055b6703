"""Named challenges: a folder of task files each, with a plug-in for the challenge's own quirks."""
