"""Which of a manifest's columns holds the audio, the text and so on."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

# For each role, the names that it usually has, the likeliest first.
USUAL_NAMES = {
    "id": "id utt_id utterance_id",
    "audio": "audio audio_path audio_filepath audio_file audio_filename wav wav_path wav_filename"
    " path file_name file_path file",
    "video": "video video_path video_filepath video_file lip_image_path",
    "text": "text sentence transcription transcript words word wrd",
    "text_file": "text_path text_file text_filepath transcript_path",
    "offset": "offset start start_time begin begin_time",
    "duration": "duration",
    "end": "end end_time stop",
    "channel": "channel channel_selector",
    "speaker": "speaker speaker_id spk_id spk",
    "lang": "lang language",
}
TIME_ROLES = ("offset", "duration", "end")
# These say nothing of the kind of media.
NEUTRAL_NAMES = ("path", "filename", "filepath", "file")
_UNITS = {"": 1, "s": 1, "sec": 1, "secs": 1, "seconds": 1, "ms": 1000}


@lru_cache(maxsize=256)
def name_key(name: str) -> str:
    """What is left of a name when case, spaces and punctuation do not count."""
    return re.sub(r"[\W_]+", "", name.casefold())


_KEYS = {
    role: [name_key(name) + unit for name in names.split() for unit in (_UNITS if role in TIME_ROLES else [""])]
    for role, names in USUAL_NAMES.items()
}
USUAL_KEYS = frozenset(key for keys in _KEYS.values() for key in keys)


def units_per_second(name: str) -> int:
    return _UNITS["ms"] if re.search(r"(?<![a-z])ms\W*$|[a-z]Ms$", name) or name_key(name) == "durationms" else 1


def find_column(wanted: str, names: Iterable[str]) -> str | None:
    alike = [name for name in names if name_key(name) == name_key(wanted)]
    return wanted if wanted in alike else next(iter(alike), None)


def assign_roles(names: Iterable[str], chosen: Mapping[str, str | None]) -> dict[str, str]:
    """Each role's column: the chosen one if there is a choice, else the likeliest that no other role took."""
    names = list(names)
    roles = {role: found for role, name in chosen.items() if name and (found := find_column(name, names))}
    free = {name_key(name): name for name in sorted(names) if name not in roles.values()}
    for role, keys in _KEYS.items():
        if role not in chosen and (key := next((key for key in keys if key in free), None)):
            roles[role] = free[key]
    if "text_file" in chosen and "text" not in chosen and "text_file" in roles:
        roles.pop("text", None)
    if "offset" not in roles and "end" not in chosen:
        roles.pop("end", None)
    return roles
