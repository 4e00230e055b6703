"""The contracts of a metric, a task and a kind of task; what all kinds share; and one folder per kind."""
