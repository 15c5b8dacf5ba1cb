"""`python -m opdef`."""

import sys

from opdef.cli import main

if __name__ == "__main__":
    sys.exit(main())
