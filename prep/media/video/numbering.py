"""Noticing that a folder has lost some of its numbered frames."""

import re

from prep.io.paths import names_in

_NUMBERED = re.compile(r"/(?!\.)[^/]*?([0-9]+)\.(?:jpe?g|png)(?=/)", re.IGNORECASE)
# With fewer of its numbers present than this, a folder is not numbered one by one.
_LEAST_PRESENT = 0.8


def numbering_fault(folder: str) -> str | None:
    """Why the frames are not one unbroken run, if they are numbered one by one."""
    numbers = set(map(int, _NUMBERED.findall("/".join(["", *names_in(folder), ""]))))
    if not numbers:
        return None
    run = range(min(numbers), max(numbers) + 1)
    if not _LEAST_PRESENT * (run.stop - run.start) <= len(numbers) < run.stop - run.start:
        return None
    missing = [number for number in run if number not in numbers]
    return f"{len(missing)} frame(s) are missing between {run[0]} and {run[-1]}, the first being {missing[0]}"
