"""Measurements of accuracy, speed and memory. Each takes a data folder as an argument."""
