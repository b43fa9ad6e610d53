"""How many CPUs this job may really use."""

import math
import os
from contextlib import suppress
from pathlib import Path


def _quotas(cgroups: Path, membership: Path) -> list[float]:
    """The limits, in CPUs, of this process's control groups and all those above them."""
    quotas = []
    for line in os.fsdecode(membership.read_bytes()).splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        for folder in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
            # No limit is a missing file, "max" or -1.
            with suppress(OSError, ValueError):
                text = " ".join((cgroups / controllers / folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                quotas += [quota / period] if quota > 0 else []
    return quotas


def usable_cpus(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The least of the affinity mask, a container's quota and Slurm's allocation."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits += map(math.ceil, _quotas(cgroups, membership))
    if (allocated := os.environ.get("SLURM_CPUS_PER_TASK", "")).isdigit():
        limits.append(int(allocated))
    return max(1, min(limits))
