"""Labels for target posts: choosing the posts worth labelling, and reading the labels that come back. No Spark."""
