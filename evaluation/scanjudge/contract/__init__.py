"""All that a kind of task is written with. `scanjudge.plugins` exports it."""
