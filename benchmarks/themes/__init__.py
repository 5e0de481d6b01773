"""Measuring themes and events."""
