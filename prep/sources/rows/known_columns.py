"""What the columns of well-known corpora mean, in the tables that the Hugging Face Hub has of them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from prep.sources.records import SKIPPED, Records
from prep.sources.roles import assign_roles
from prep.sources.spec import Source
from prep.sources.tabular.tables import Column, as_text, trimmed

MLS_LANGUAGES = {
    "english": "en",
    "german": "de",
    "dutch": "nl",
    "french": "fr",
    "spanish": "es",
    "italian": "it",
    "portuguese": "pt",
    "polish": "pl",
}
# Not `NA` or `Nan`, which may be a person's initials or name.
_NO_SPEAKER = ("N/A", "n/a", "#N/A", "<NA>", "None", "none", "null", "NULL", "nan", "NaN", "<unk>", "-", "?")
_UNKNOWN = ("unknown", "Unknown", "UNKNOWN")
_PUNCTUATION = {"<COMMA>": ",", "<PERIOD>": ".", "<QUESTIONMARK>": "?", "<EXCLAMATIONPOINT>": "!"}
_GARBAGE = "<(SIL|MUSIC|NOISE|OTHER)>"
# The first releases of TED-LIUM mark noises, pauses and which pronunciation a word had, as in `for(2)`.
_TED_MARKS = r"\s*(\{[A-Z]+\}|<sil>)|\([0-9]\)"
_TED_ID = r".+-[0-9.]+-[0-9.]+-<.*>"
_UNSCORED = "ignore_time_segment_in_scoring"


class _Corpus(NamedTuple):
    columns: str
    """Those that tell it from other tables."""
    roles: Mapping[str, str | None] = {}
    lang: str | None = None
    ids: str | None = None
    """What the first column holds, where another corpus could have the same columns."""


_CORPORA = {
    "Common Voice": _Corpus("client_id sentence", {"speaker": "client_id", "lang": "locale"}),
    "VoxPopuli": _Corpus("raw_text normalized_text is_gold_transcript", {"text": "normalized_text"}),
    "GigaSpeech": _Corpus("segment_id audio_id original_full_path text", lang="en"),
    # Its `id` is the sentence's, which several people read.
    "FLEURS": _Corpus("raw_transcription lang_id lang_group_id", {"id": None, "lang": "lang_id"}),
    "MINDS-14": _Corpus("english_transcription intent_class lang_id", {"lang": "lang_id"}),
    "MLS": _Corpus("original_path transcript audio_duration"),
    "LibriTTS": _Corpus("text_normalized text_original", {"text": "text_normalized"}),
    "LibriSpeech": _Corpus("id speaker_id chapter_id text", lang="en", ids=r"[0-9]+-[0-9]+-[0-9]{4}"),
    "LJSpeech": _Corpus("id text normalized_text", {"text": "normalized_text"}, "en", r"LJ[0-9]{3}-[0-9]{4}"),
    "AMI": _Corpus("meeting_id microphone_id speaker_id", lang="en", ids=r"(ES|EN|IS|IB|IN|TS)[0-9]{4}[a-z]?"),
    "VCTK": _Corpus("speaker_id text_id accent region", lang="en", ids=r"p[0-9]{3}|s5"),
    "TED-LIUM": _Corpus("id speaker_id gender file text"),
    "YODAS": _Corpus("id utt_id text"),
    "any with two spellings": _Corpus("raw_text normalized_text", {"text": "normalized_text"}),
}


def without_placeholders(speakers: Column) -> Column:
    """Replace speakers such as `N/A` and `unknown` by null."""
    is_unknown = pc.is_in(speakers, pa.array(_NO_SPEAKER + _UNKNOWN))
    return pc.if_else(is_unknown, None, speakers) if pc.any(is_unknown).as_py() else speakers


def name_classes(records: Records) -> None:
    """Replace the numbers of `ClassLabel` columns by their names. -1 stands for no label."""
    for column, names in records.class_names.items():
        if (values := records.fields.get(column)) is None or pa.types.is_nested(values.type):
            continue
        written, listed = trimmed(values), pa.array([*names, None], pa.string())
        number = pc.index_in(written, pa.array([*map(str, range(len(names))), "-1"]))
        is_number = pc.is_valid(number)
        if not pa.types.is_integer(values.type):
            is_number = pc.and_not(is_number, pc.is_in(written, listed))
        records.fields[column] = pc.if_else(is_number, listed.take(number), written)


def resolve_gigaspeech_tags(records: Records) -> None:
    """Turn GigaSpeech's tags into punctuation, and skip the segments that have only noise tags."""
    text = as_text(records.fields["text"])
    is_garbage = pc.match_substring_regex(text, rf"^(\s*{_GARBAGE})+\s*$")
    records.flag(is_garbage, SKIPPED, lambda row: f"the segment holds no speech: {text[row]}")
    cleaned = pc.replace_substring_regex(text, rf"\s*{_GARBAGE}", "")
    for tag, mark in _PUNCTUATION.items():
        cleaned = pc.replace_substring_regex(cleaned, rf"\s*{tag}", mark)
    records.fields["text"] = cleaned


def fleurs_language(locale: str) -> str | None:
    """Turn a FLEURS locale into a language tag, such as `cmn_hans_cn` into `cmn-Hans-CN`."""
    if not (parts := re.fullmatch(r"([a-z]{2,3})(?:_([a-z]{4}))?_([a-z]{2}|[0-9]{3})", locale)):
        return None
    return "-".join(filter(None, (parts[1], (parts[2] or "").title(), parts[3].upper())))


def _is_of(corpus: _Corpus, records: Records) -> bool:
    if not records.fields.keys() >= set(corpus.columns.split()):
        return False
    return not corpus.ids or bool(re.fullmatch(corpus.ids, str(records.fields[corpus.columns.split()[0]][0])))


def _language(name: str, records: Records, subset: str) -> str | None:
    if name == "YODAS" and (shard := re.fullmatch(r"([a-z]{2,3})[0-9]{3}", subset)):
        return shard[1]
    if name == "LibriTTS" and "chapter_id" in records.fields:
        return "en"
    return MLS_LANGUAGES.get(subset) if name == "MLS" else _CORPORA[name].lang


def apply_known_corpus(records: Records, source: Source) -> None:
    """Give a known corpus's columns their roles, and its rows their language. The format and the source overrule it."""
    name = next((name for name, corpus in _CORPORA.items() if len(records) and _is_of(corpus, records)), None)
    if name is None:
        return
    fields, roles = records.fields, dict(_CORPORA[name].roles)
    usual = assign_roles(fields, {})
    if name == "FLEURS" and fields["lang_id"].type == pa.string():
        locales = pc.unique(fields["lang_id"])
        tags = pa.array([each and (fleurs_language(each) or each) for each in locales.to_pylist()], pa.string())
        fields["lang_id"] = tags.take(pc.index_in(fields["lang_id"], locales))
    elif name == "FLEURS":
        del roles["lang"]
    elif name != "LJSpeech":
        # A column with a role's usual name was added on purpose.
        roles = {role: column for role, column in roles.items() if role not in usual}
    if name == "GigaSpeech":
        resolve_gigaspeech_tags(records)
    if name == "TED-LIUM":
        is_gap = pc.equal(trimmed(fields["text"]), _UNSCORED)
        records.flag(is_gap, SKIPPED, f"the corpus marks the segment {_UNSCORED}")
        if re.fullmatch(_TED_ID, str(fields["id"][0])):
            fields["text"] = pc.replace_substring_regex(as_text(fields["text"]), _TED_MARKS, "")
    taken = (None, *(column for column in fields if column not in source.columns.values()))
    records.roles = {**{role: column for role, column in roles.items() if column in taken}, **records.roles}
    lang = _language(name, records, source.subset or "")
    if lang and "lang" not in usual and "lang" not in source.columns:
        records.tags = {"lang": lang, **records.tags}
