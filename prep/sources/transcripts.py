"""Files that hold one row's transcript."""

import re

_PAUSES = ("sil", "sp")


def parse_transcript(name: str, text: str) -> str:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if name.endswith(".align"):
        # GRID: start, end and word on each line.
        return " ".join(word for word in (line.split()[-1] for line in lines) if word not in _PAUSES)
    if len(lines) > 1 and lines[0].startswith("Text:") and re.match(r"Conf:\s", lines[1]):
        # LRS2 and LRS3: the lines below the first are about the face track.
        return lines[0].removeprefix("Text:").strip()
    return " ".join(lines)
