"""How each view of a post is fitted: its words, an encoder's vector, and outside models' scores."""
