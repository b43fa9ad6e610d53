"""What is known of a corpus's transcripts as a whole: their error rates, and where a model wrote them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.model_labels import model_labelled
from prep.store.version_info import CorpusErrorRates, ErrorRates


def error_rates(rows: pa.Table) -> CorpusErrorRates | None:
    """Sum the error rates of `transcribe`'s hypotheses, with model-labelled rows apart. None if no row was scored."""
    if not {columns.WER, columns.CER, columns.WORDS, columns.CHARACTERS} <= set(rows.column_names):
        return None
    names = [columns.WER, columns.WORDS, columns.CER, columns.CHARACTERS]
    numbers = np.array([np.asarray(rows[name].cast(pa.float64())) for name in names])
    scored, by_model = ~np.isnan(numbers[-1]), model_labelled(rows)
    if not scored.any():
        return None

    def by_value(name: str) -> dict[str, ErrorRates]:
        if name not in rows.column_names:
            return {}
        values = rows[name].cast(pa.string()).filter(scored & ~by_model)
        chosen = numbers[:, scored & ~by_model]
        groups = ((value, pc.equal(values, value).fill_null(False)) for value in pc.unique(values).drop_null())
        return {value.as_py(): _rates(chosen[:, np.asarray(mask)]) for value, mask in groups}

    return {
        **_rates(numbers[:, scored & ~by_model]),
        "splits": by_value(columns.SPLIT),
        "languages": by_value(columns.LANG),
        "model_labelled": _rates(numbers[:, scored & by_model]) if (scored & by_model).any() else None,
    }


def _rates(numbers: np.ndarray) -> ErrorRates:
    wer, words, cer, characters = numbers
    spaced = ~np.isnan(words)
    return {
        "rows": len(cer),
        "wer": _rate(wer[spaced], words[spaced]),
        "cer": _rate(cer, characters),
        "unspaced_rows": int(np.count_nonzero(~spaced)),
    }


def _rate(rates: np.ndarray, tokens: np.ndarray) -> float | None:
    """Summed edits over summed tokens, from each row's own rate."""
    return float(np.rint(rates * np.maximum(tokens, 1)).sum() / max(tokens.sum(), 1)) if len(rates) else None


def error_rate_table(found: CorpusErrorRates) -> tuple[list[str], list[list[str]]]:
    """The titles and lines that the summary and the page show."""
    groups: list[tuple[str, ErrorRates]] = [("all", found)] * bool(found["rows"])
    for kind, each in (("split", found["splits"]), ("lang", found["languages"])):
        groups += [(f"{kind} {name}", rates) for name, rates in each.items() if len(each) > 1]
    groups += [("model-labelled", found["model_labelled"])] if found["model_labelled"] else []
    lines = [
        [name, f"{rates['rows']:,}", *("-" if rate is None else f"{rate:.2%}" for rate in (rates["wer"], rates["cer"]))]
        for name, rates in groups
    ]
    return ["transcripts", "rows", "WER", "CER"], lines


def model_label_notes(rows: pa.Table) -> Iterator[str]:
    held_out = model_labelled(rows) & ~np.asarray(rows[columns.TRAINING])
    for each in pc.value_counts(rows[columns.SPLIT].filter(held_out)).to_pylist():
        yield (
            f"{each['counts']:,} transcript(s) in the evaluation split '{each['values']}' are model-labelled. "
            "A score on them measures agreement with that model, not accuracy."
        )
