"""Speed and memory, each as a ratio beside a peer measured in the same run."""
