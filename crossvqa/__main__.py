"""`python -m crossvqa`."""

import sys

from crossvqa.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
