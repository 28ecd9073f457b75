"""The `mien` command: parse, call the library, show."""

import gc
import os

# These precede every import of the commands, so that they shorten start-up.
# Imports allocate many objects and no garbage.
gc.set_threshold(20_000)
# Each OpenBLAS thread, in NumPy and in OpenCV, would spin for 2**26 cycles before it first sleeps.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
