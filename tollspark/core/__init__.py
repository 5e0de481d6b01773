"""What every layer shares: errors, the scale, counts and schemas."""
