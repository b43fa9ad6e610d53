"""File names as Arrow needs them: it stores and opens every name as UTF-8, whatever the locale."""

import codecs
import os
import sys

from prep.core.errors import PrepError


def require_utf8(path: str | os.PathLike[str]) -> None:
    """Refuse a path that Arrow would spell with other bytes than the disk has."""
    name = os.fspath(path)
    if name.isascii():
        return
    if not _names_are_utf8():
        raise PrepError(
            f"{name!a} is not plain ASCII, and this locale spells file names in {sys.getfilesystemencoding()}. "
            "Start Python with PYTHONUTF8=1."
        )
    try:
        name.encode()
    except UnicodeEncodeError:
        shown = os.fsencode(name).decode(errors="backslashreplace")
        raise PrepError(
            f"The name {shown} is not UTF-8. Rename it, as with: convmv -r -f latin1 -t utf8 --notest FOLDER"
        ) from None


def _names_are_utf8() -> bool:
    return codecs.lookup(sys.getfilesystemencoding()).name == "utf-8"


def restart_in_utf8_mode() -> None:
    """Under a locale such as Latin-1, replace this process with one that reads file names as UTF-8.

    Ids hold file names, so they would otherwise depend on the locale. Output keeps the terminal's encoding.
    """
    if not _names_are_utf8() and "PYTHONUTF8" not in os.environ and "utf8" not in sys._xoptions:
        environment = {"PYTHONIOENCODING": sys.getfilesystemencoding(), **os.environ, "PYTHONUTF8": "1"}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
