"""The C allocator's settings. They hold for the whole process, and cannot be read back.

So only the command line and training change them. This module does not import torch.
"""

import ctypes
import platform

M_MXFAST, M_TRIM_THRESHOLD, M_MMAP_MAX = 1, -1, -4  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """Stop glibc from unmapping every large tensor: faulting it back in is a third of a step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, -1)
        mallopt(M_MXFAST, 0)  # small blocks kept for reuse would stop freed tensors from merging
