"""Train agents: the same as `jaxrl train`. Run it with --help for the flags."""

import sys

from jaxrl.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
