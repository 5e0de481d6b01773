"""Finding what a collection talks about, without labels."""
