"""What the paths of well-known corpora say of their rows: the speaker and the language."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from prep.sources.records import Records
from prep.sources.rows.known_columns import MLS_LANGUAGES
from prep.sources.spec import Source
from prep.sources.tabular.cell_kinds import mostly
from prep.sources.tabular.tables import Column

_FILE = r"[^/]+$"
# Patterns of a media file's whole path, and the language where the corpus has one. Each group becomes a column.
_PATHS = (
    # TIMIT
    (r"(?i)/(?P<speaker>[fm][a-z]{3}[0-9])/s[aix][0-9]+\.[^/]+$", "en"),
    (r"(?i)/(?P<speaker>[a-z]+[0-9]+)/s[aix][0-9]+\.[^/]+$", None),
    # VCTK
    (r"/wav48\w*/(?P<speaker>[ps][0-9]+)/[ps][0-9]+_[0-9]+_(?P<mic>mic[12])\.\w+$", "en"),
    (r"/wav48\w*/(?P<speaker>[ps][0-9]+)/[ps][0-9]+_[0-9]+\.\w+$", "en"),
    (r"/(?P<speaker>p[0-9]{3})_[0-9]{3}(?:_mic[12])?\.\w+$", None),
    # AISHELL-1 and -3, aidatatang and THCHS-30
    (r"/BAC009(?P<speaker>S[0-9]+)W[0-9]+\.\w+$", "zh"),
    (r"/(?P<speaker>SSB[0-9]{4})[0-9]{4}\.\w+$", "zh"),
    (r"/T0055(?P<speaker>G[0-9]+)S[0-9]+\.\w+$", "zh"),
    (r"(?i)thchs.*/(?P<speaker>[A-D][0-9]+)_[0-9]+\.\w+$", "zh"),
    # LibriTTS and MLS
    (r"/[0-9]+/[0-9]+/(?P<speaker>[0-9]+)_(?P<chapter>[0-9]+)_[0-9]{6}_[0-9]{6}\.\w+$", "en"),
    (r"/mls_(?P<lang>[a-z]+)[^/]*/(?:.*/)?(?P<speaker>[0-9]+)_(?P<chapter>[0-9]+)_[0-9]+\.\w+$", None),
    (r"/audio/[0-9]+/[0-9]+/(?P<speaker>[0-9]+)_(?P<chapter>[0-9]+)_[0-9]+\.\w+$", None),
    # M-AILABS, whose books in mix/ have several readers
    (rf"/(?P<lang>[a-z]{{2}})_[A-Z]{{2}}/by_book/(?:(?:fe)?male/(?P<speaker>[^/]+)|mix)/.*{_FILE}", None),
    (rf"/by_book/(?:fe)?male/(?P<speaker>[^/]+)/.*{_FILE}", None),
    # CMU ARCTIC, JVS and JSUT
    (rf"/cmu_us_(?P<speaker>[a-z]+)_arctic/\w+/{_FILE}", "en"),
    (rf"/(?P<speaker>jvs[0-9]{{3}})/\w+/wav24kHz16bit/{_FILE}", "ja"),
    (rf"/jsut_ver[0-9.]+/\w+/wav/{_FILE}", "ja"),
    # Google's crowdsourced sets on OpenSLR
    (r"/(?P<speaker>[a-z]{2}[mf]_[0-9]{4,5})_[0-9]{10,11}\.wav$", None),
    # Any corpus whose folders say so
    (rf"(?i)/(?P<speaker>(?:speaker|spkr?)[-_]?[0-9]+)/(?:(?:wav|audio)s?/)?{_FILE}", None),
)
_SAMPLE = 20


def _facts(paths: Column, pattern: str, lang: str | None) -> dict[str, Column]:
    facts: dict[str, Column] = {}
    if names := list(re.compile(pattern).groupindex):
        parts = pc.extract_regex(paths, pattern)
        facts = {name: pc.struct_field(parts, name) for name in names}
    if "/mls_" in pattern:
        known = pc.index_in(facts["lang"], pa.array(MLS_LANGUAGES))
        facts["lang"] = pa.array(MLS_LANGUAGES.values()).take(known)
    if lang:
        facts["lang"] = pc.if_else(pc.match_substring_regex(paths, pattern), lang, None)
    return facts


def add_known_columns(records: Records, root: object, written: Column, source: Source) -> None:
    """Add the columns that the paths give and the records lack. `written` are the media's paths from `root`."""
    sample = [f"{root}/{path}" for path in written.drop_null()[:: max(1, len(written) // _SAMPLE)].to_pylist()]
    for pattern, lang in _PATHS:
        if mostly(re.compile(pattern).search, sample):
            paths = pc.binary_replace_slice(written, 0, 0, f"{root}/")
            for name, column in _facts(paths, pattern, lang).items():
                if source.columns.get(name, name):
                    records.fields.setdefault(name, column)
            return
