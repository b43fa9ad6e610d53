"""The JSON of Whisper, of its ports and of OpenAI's service. A cue's line is its number among the segments."""

import json
import math
from typing import Any

from prep.sources.records import UNTRANSCRIBED
from prep.sources.timed.cues import Cue, Transcript, Unparsable, Word, are_single_words, malformed
from prep.text.languages.codes import language_code

# WhisperX gives a segment to the speaker who has most of it. Below this share of the words, it is nobody's.
_OWN_WORDS = 0.8


def _number(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and abs(value) < 1e12 else None


def _word(word: dict[str, Any]) -> Word:
    """Read one word. WhisperX leaves digits without times."""
    score = next((word[key] for key in ("probability", "score", "confidence") if key in word), None)
    text = str(word.get("word", word.get("text", ""))).strip()
    return Word(text, _number(word.get("start")), _number(word.get("end")), _number(score))


def _cue(number: int, segment: Any) -> Cue:
    fields = segment if isinstance(segment, dict) else {}
    start, end, text = _number(fields.get("start")), _number(fields.get("end")), fields.get("text", fields.get("word"))
    if start is None or end is None or not isinstance(text, str):
        return malformed(number, "a segment needs `text`, and `start` and `end` in seconds")
    words = [word for word in fields["words"] if isinstance(word, dict)] if type(fields.get("words")) is list else []
    speaker, voices = fields.get("speaker"), [word["speaker"] for word in words if "speaker" in word]
    is_own = speaker is not None and voices.count(speaker) >= _OWN_WORDS * len(voices)
    cue = Cue(number, start, end, " ".join(text.split()), str(speaker) if is_own else None)
    cue.words = [_word(fields)] if "word" in fields else list(map(_word, words))
    if (logprob := _number(fields.get("avg_logprob"))) is not None:
        cue.confidence = math.exp(min(logprob, 0))
    return cue


def _is_timed(entries: Any, key: str) -> bool:
    return type(entries) is list and any(type(each) is dict and each.keys() >= {"start", key} for each in entries)


def _as_whispers(document: Any) -> Any:
    """Put the output of faster-whisper, Transformers and whisper.cpp into Whisper's own form."""
    if _is_timed(document, "avg_logprob"):
        return {"segments": document}
    try:
        if "chunks" in document and "text" in document:
            return document | {"segments": list(map(_segment, document["chunks"]))}
        if "transcription" in document and "result" in document:
            return {
                "segments": list(map(_segment, document["transcription"])),
                "language": document["result"].get("language"),
                "task": "translate" if document.get("params", {}).get("translate") else "transcribe",
            }
    except (TypeError, AttributeError):
        pass
    return document


def _segment(entry: Any) -> dict[str, Any] | None:
    try:
        start, end = entry.get("timestamp") or (entry["offsets"][side] / 1000 for side in ("from", "to"))
        return {"start": start, "end": end, "text": entry["text"]}
    except (TypeError, KeyError, AttributeError, ValueError, OverflowError):
        return None


def parse(text: str) -> Transcript | None:
    """Parse Whisper's JSON, or return None for JSON of another kind."""
    if not any(f'"{key}"' in text for key in ("segments", "words", "avg_logprob", "chunks", "transcription")):
        return None
    try:
        document = _as_whispers(json.loads(text))
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":  # JSON Lines
            return None
        raise Unparsable(f"this is not JSON: {error.msg}", error.lineno) from None
    except (RecursionError, ValueError):
        return None
    if not isinstance(document, dict):
        return None
    segments, words = document.get("segments"), document.get("words")
    has_segments = _is_timed(segments, "text") or (segments == [] and not document.get("text"))
    # Of the files with words alone, only the service's are known to be a model's.
    if not has_segments and not (_is_timed(words, "word") and "task" in document):
        return None
    cues = [_cue(number, each) for number, each in enumerate((segments if has_segments else words) or (), 1)]
    if has_segments and _is_timed(words, "word") and not any(cue.words for cue in cues):
        at = 0
        for word in (_word(each) for each in words or () if isinstance(each, dict)):
            while at + 1 < len(cues) and (word.start or 0) >= cues[at].end:
                at += 1
            cues[at].words.append(word)
    for cue in cues if document.get("task") == "translate" else ():
        cue.reject(UNTRANSCRIBED, "the model was asked to translate, so its text is not what was said")
    lang = document.get("language")
    lang = language_code(lang) if isinstance(lang, str) else None
    # whisper.cpp and Transformers time words by making each a segment.
    are_words = not has_segments or (not any(cue.words or cue.confidence for cue in cues) and are_single_words(cues))
    return Transcript(cues, are_words=are_words, lang=lang, model_labelled=True)
