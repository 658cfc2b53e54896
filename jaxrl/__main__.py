"""`python -m jaxrl`, which is the same as `jaxrl`."""

import sys

from jaxrl.cli import main

if __name__ == "__main__":
    sys.exit(main())
