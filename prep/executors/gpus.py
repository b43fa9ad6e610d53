"""Finding this machine's GPUs without starting CUDA here, after which a forked worker could not use it."""

import ctypes
import os
import subprocess
import sys
from itertools import takewhile

VISIBLE = "CUDA_VISIBLE_DEVICES"
_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_COUNT = """
import ctypes, sys
cuda, count = ctypes.CDLL(sys.argv[1]), ctypes.c_int(0)
cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
print(count.value)
"""


def visible_gpus() -> list[str]:
    """For each GPU that this process may use, the value of CUDA_VISIBLE_DEVICES that names it alone."""
    count = _count()
    if VISIBLE not in os.environ:
        return [str(number) for number in range(count or 0)]
    # CUDA reads the list up to its first entry that is no device.
    names = (name.strip() for name in os.environ[VISIBLE].split(","))
    return list(takewhile(lambda name: name.isdigit() or name.startswith(("GPU-", "MIG-")), names))[:count]


def _count() -> int | None:
    """Count the GPUs with CUDA, in a process of its own. Returns None without NVIDIA's driver, as with ROCm."""
    counted = subprocess.run([sys.executable, "-I", "-S", "-c", _COUNT, _DRIVER], capture_output=True, text=True)
    return int(counted.stdout.split()[-1]) if counted.returncode == 0 else None


def cuda_has_started() -> bool:
    """Whether any library has started CUDA in this process. Until then, the driver refuses every call."""
    try:
        return ctypes.CDLL(_DRIVER).cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0
    except OSError:
        return False
