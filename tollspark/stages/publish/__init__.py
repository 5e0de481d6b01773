"""Describing a finished run, checking it and making it visible."""
