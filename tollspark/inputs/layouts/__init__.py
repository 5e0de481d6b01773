"""Where each tool and platform keeps a post in its records."""
