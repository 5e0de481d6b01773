"""For spark-submit: takes the arguments of `tollspark run`."""

import sys

from tollspark.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
