"""Rehearsals of a nightly job's bad days, with real processes. Each exits with 0 only if all its checks hold."""
