"""spark-submit entry point for `tollspark collect`, with the same arguments."""

import sys

from tollspark.cli import main

if __name__ == "__main__":
    main(["collect", *sys.argv[1:]])
