"""The papers' algorithms and their solvers, on plain matrices. One algorithm a module."""
