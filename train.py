"""The same as `tfagegender train`."""

import sys

from tfagegender.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
