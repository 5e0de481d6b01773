"""From the posts to the bounded inputs of training."""
