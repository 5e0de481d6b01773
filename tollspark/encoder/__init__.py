"""Pretrained transformers. Importing this package loads none of the `encoder` extra."""
