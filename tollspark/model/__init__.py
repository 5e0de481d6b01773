"""Saved models, and how they score text. Nothing here fits anything."""
