"""Scoring every post."""
