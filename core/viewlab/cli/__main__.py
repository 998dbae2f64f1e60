"""The entry point of `python -m viewlab.cli`."""

import sys

from viewlab.cli.main import main

sys.exit(main())
