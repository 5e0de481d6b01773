"""For spark-submit: takes the arguments of `tollspark doctor`."""

import sys

from tollspark.cli import main

if __name__ == "__main__":
    main(["doctor", *sys.argv[1:]])
