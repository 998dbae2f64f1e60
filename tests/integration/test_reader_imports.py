"""The readers import the library of each file format only when a file requires it."""

import subprocess
import sys

LAZY_MODULES = [
    "h5py",
    "anndata",
    "rdata",
    "pymatreader",
    "skimage",
    "python_calamine",
    "torch",
    "streamlit",
]


def test_importing_readers_loads_no_format_library():
    code = (
        "import sys, viewlab.datasets.readers\n"
        f"print([name for name in {LAZY_MODULES} if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
