"""Sentiment for unlabelled collections, learned from labelled ones."""
