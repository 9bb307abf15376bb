"""Limits BLAS to one thread. Entry points import this module before NumPy."""

import os

# After each matrix product, idle OpenBLAS threads busy-wait on cores that DDS and the image decoders need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
