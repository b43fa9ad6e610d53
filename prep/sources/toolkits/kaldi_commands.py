"""Shell commands that stand where a path would, as in Kaldi's wav.scp."""

import re
import shlex
import shutil
from typing import NamedTuple

from prep.core.regex import Regex
from prep.sources.records import Problem

_NEEDS_SHELL = Regex(r"[|;&<>$`*?(){}\[\]\n]")
_QUOTING = Regex(r"""["'\\]""")
_FLAC_DECODES = Regex(r"-[csf]*d[csf]*|--decode")
_FLAC_DECODING = Regex(r"-[cdsf]+|--(decode|stdout|silent|totally-silent|force)")


class PlainRead(NamedTuple):
    path: str
    channel: int | None = None


def refusal(command: str) -> Problem:
    """The problem of a row whose command may not run."""
    detail = f"its audio comes from `{command}`. If you trust the manifest, set `allow_commands: true` on the source."
    return Problem("needs_command", detail)


def plain_read(command: str, may_run: bool = False) -> PlainRead | None:
    """Return the file that a command only decodes (cat, flac or sph2pipe), which needs no shell, or else None."""
    if _NEEDS_SHELL.search(command):
        return None
    try:
        program, *words = shlex.split(command) if _QUOTING.search(command) else command.split()
    except ValueError:
        return None
    # SPHERE is often compressed in ways that only sph2pipe itself undoes.
    if may_run and program.endswith("sph2pipe") and shutil.which(program):
        return None
    program = program.rpartition("/")[2]
    if program == "flac" and any(map(_FLAC_DECODES.fullmatch, words)):
        words = [word for word in words if not _FLAC_DECODING.fullmatch(word)]
    elif program == "sph2pipe":
        *options, path = words or [""]
        found = re.fullmatch(r"(?:-f (?:wav|rif) |-p |-c ([12]) )*", "".join(f"{option} " for option in options))
        return PlainRead(path, int(found[1]) - 1 if found[1] else None) if found and path else None
    elif program != "cat":
        return None
    return PlainRead(words[0]) if len(words) == 1 and not words[0].startswith("-") else None
