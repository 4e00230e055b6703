"""MedMNIST-C's 21 corruptions, on the official generator's random streams.

Inside this package an image is uint8 (row, column, channel) in C order, with one channel or three.
"""
