"""Weights, backbones and the engines that run them. No other package imports torch."""
