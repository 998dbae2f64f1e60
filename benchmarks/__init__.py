"""The measurements in docs/benchmarks.md. Run `python -m benchmarks --help`."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# The benchmarks use the synthetic datasets and the browser helpers of the tests.
sys.path.append(str(ROOT / "tests"))
