"""MedMNIST-C: balanced error under corruption, relative to AlexNet."""

WHOLE_SETS = True
