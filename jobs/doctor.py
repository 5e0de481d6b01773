"""For spark-submit: takes the arguments of `tollspark doctor`."""

import sys

from tollspark.cli import job

if __name__ == "__main__":
    job(["doctor", *sys.argv[1:]])
