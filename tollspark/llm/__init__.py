"""Asking a language model about some posts."""
