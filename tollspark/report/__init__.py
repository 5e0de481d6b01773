"""The HTML report: what it keeps of the posts, and the page."""
