"""`python -m okl_py` is the `okl` command."""

import sys

from okl_py.cli import main

sys.exit(main())
