"""The views of a post that a model combines, as they are stored and as they score."""
