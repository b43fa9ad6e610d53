"""Starting a pack's way to the disk in the worker that wrote it, so that the driver's `fsync` has only to wait.

Whoever first asks for a file to be written spends the CPU time of finding its blocks and queueing its pages.
"""

import ctypes
import os
import sys
import threading
from pathlib import Path

_SYNC_FILE_RANGE_WRITE = 2
# A smaller pack costs the driver less than a thread costs here.
_LEAST_BYTES = 1 << 20


def start_writeback(path: Path) -> None:
    """Ask Linux to start writing a file to disk. It returns at once, and promises nothing."""
    if sys.platform == "linux" and path.stat().st_size >= _LEAST_BYTES:
        # In a thread, since the call blocks while the disk's queue is full.
        threading.Thread(target=_queue_pages, args=(os.open(path, os.O_RDONLY),), daemon=True).start()


def _queue_pages(descriptor: int) -> None:
    # Not `fsync`: the kernel reports a failed write only once, and it is the driver that must hear of it.
    try:
        ctypes.CDLL(None).sync_file_range(descriptor, ctypes.c_int64(0), ctypes.c_int64(0), _SYNC_FILE_RANGE_WRITE)
    finally:
        os.close(descriptor)
