"""Accuracy and cost of pretrained encoders."""
