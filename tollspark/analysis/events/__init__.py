"""Finding the days that left a target's usual range, and what set them apart."""
