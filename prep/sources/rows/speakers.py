"""Speakers of different corpora who have the same name.

One name is one person everywhere: to part them by source would leak a corpus that comes in several manifests.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns, spill
from prep.core.distinct import numbered
from prep.sources.tabular.tables import with_column

# Names that any corpus may use, such as 1, spk2 and SPEAKER_03.
_COUNTED = r"(?i)^(s|spk|speaker)?[ _-]?0*\d\d?$"


def with_speaker_prefix(rows: pa.Table, prefix: str | None) -> pa.Table:
    if not prefix or columns.SPEAKER not in rows.column_names:
        return rows
    names = spill.by_slice(lambda part: pc.binary_join_element_wise(prefix, part, ""), rows[columns.SPEAKER])
    return with_column(rows, columns.SPEAKER, names)


def corpus_of(rows: pa.Table, format_name: str) -> tuple[str, str]:
    """Return a manifest's format and first language. Manifests that differ in these are probably of two corpora."""
    return format_name, str(rows[columns.LANG][0].as_py() if len(rows) and columns.LANG in rows.column_names else None)


def shared_speaker_notes(
    rows: pa.Table, inputs: np.ndarray, corpora: Sequence[tuple[str, str]], paths: Sequence[str]
) -> Iterator[str]:
    """Yield a note if two corpora number their speakers alike. `inputs` is each row's place in the two lists."""
    kinds = {kind: number for number, kind in enumerate(dict.fromkeys(corpora))}
    if len(kinds) < 2 or columns.SPEAKER not in rows.column_names:
        return
    codes, names = numbered(rows[columns.SPEAKER])
    is_counted = np.asarray(pc.match_substring_regex(names.cast(pa.string()), _COUNTED).fill_null(False))[codes]
    codes, inputs = codes[is_counted], inputs[is_counted]
    kind, any_input = np.array([kinds[each] for each in corpora]), np.zeros(len(names), inputs.dtype)
    any_input[codes] = inputs
    for row in np.flatnonzero(kind[inputs] != kind[any_input[codes]])[:1]:
        yield (
            f"{paths[inputs[row]]} and {paths[any_input[codes[row]]]} both have a speaker "
            f"'{names[int(codes[row])]}', who counts as one person in hold-outs, caps, filters and checks. "
            "If they are different people, give one source a `speaker_prefix`, as in `speaker_prefix: a_`."
        )
