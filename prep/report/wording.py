"""Numbers and paths as the page and the terminal say them."""


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def length(seconds: float | None) -> str:
    """Write seconds as s, min or h, whichever suits."""
    if seconds is None:
        return ""
    if seconds < 3600:
        return f"{seconds:.1f} s" if seconds < 100 else f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:,.{1 if seconds < 360_000 else 0}f} h"


def share(part: float, whole: float) -> str:
    value = part / whole if whole else 0
    return "<0.1%" if 0 < value < 0.001 else f"{value:.1%}"


def short_paths(paths: list[str]) -> list[str]:
    """Strip the folder that all paths share, which says where the corpus lay and not what it is."""
    parts = [path.split("/") for path in paths]
    shared = 0
    while all(len(each) > shared + 1 and each[shared] == parts[0][shared] for each in parts):
        shared += 1
    return ["/".join(each[shared:]) for each in parts]
