"""The state of a process that trains. This module does not import PyTorch."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def is_main_process() -> bool:
    """Return False in the other processes of `torchrun` or `accelerate launch`."""
    return os.environ.get("RANK", "0") == "0"


def retain_freed_memory() -> None:
    """Stop glibc from returning large blocks after each step: faulting them in again is slow.

    This affects the whole process, so only the program that owns it should call this.
    """
    if platform.libc_ver()[0] == "glibc":
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, 2**31 - 1)
