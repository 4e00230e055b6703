"""MedMNIST-C: balanced error under corruption, relative to AlexNet."""
