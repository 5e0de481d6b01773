"""For spark-submit: takes the arguments of `tollspark run`."""

import sys

from tollspark.cli import job

if __name__ == "__main__":
    job(["run", *sys.argv[1:]])
