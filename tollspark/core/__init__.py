"""What every layer shares: errors, the scale, counts and schemas."""

__version__ = "0.3.0"
