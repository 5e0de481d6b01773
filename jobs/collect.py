"""spark-submit entry point for `tollspark collect`, with the same arguments."""

import sys

from tollspark.cli import job

if __name__ == "__main__":
    job(["collect", *sys.argv[1:]])
