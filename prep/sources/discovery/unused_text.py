"""Text files that look like transcripts and were paired with no media."""

import os
import re

from prep.core.errors import PrepError, some_of
from prep.core.regex import Regex
from prep.io.outputs import is_output_file
from prep.sources.discovery.keyed_text import ABOUT_CORPUS, is_list_name
from prep.sources.discovery.media_tree import MediaTree
from prep.sources.discovery.pairing import Pairs
from prep.sources.discovery.probe import Probe
from prep.sources.paths import TIMED_SUFFIXES
from prep.sources.tabular.cell_kinds import SENTENCE
from prep.sources.tabular.lists import UnclearColumns

_FOR_SPEECH = (
    *(".srt", ".vtt", ".ass", ".sbv", ".lrc", ".ttml"),
    *(".textgrid", ".stm", ".ctm", ".trs", ".trn", ".eaf", ".cha", ".wrd", ".mlf"),
)
_DOCUMENTS = (".txt", ".lab", ".doc", ".docx", ".odt", ".rtf", ".xml", ".md")
_NAMED_FOR_TEXT = Regex(r"(?i)transcri|(?<![a-z])(trans|te?xts?|prompts?|sentences?|scripts?)(?![a-z])")
_STRUCTURED = (".json", ".jsonl", ".yaml", ".yml", ".xml", ".csv", ".tsv")
_TEXT_FIELD = Regex(r"(?i)(transcri\w*|sentence|(?<![a-z])(text|utt(erance)?))s?(\"?\s*[:,;\t\n]|>)")
_CODE = Regex(r"(?<![\w-])[\w-]*[0-9_][\w-]*")
_SHOWN, _OPENED = 5, 50


class UnusedText(PrepError):
    """Media has no transcripts, though text files lie with it."""


def _has_sentences_for_media(tree: MediaTree, file: str, stems: set[str], is_legible: bool) -> bool:
    """Whether a file has sentences beside the media's names, or one sentence for each file."""
    try:
        # The names of files show in any encoding.
        lines = Probe(tree.root / file, None if is_legible else "latin-1").lines[:1000]
    except PrepError:
        return False
    sentences = list(filter(SENTENCE.search, lines)) if is_legible else lines
    if 2 * sum(not stems.isdisjoint(_CODE.findall(line)) for line in sentences) > len(lines):
        return not _describes_media(f"{lines[0]}\t{sentences[0]}")
    return len(sentences) == len(lines) == len(stems) > 1 and file.endswith(".txt")


def _describes_media(header: str) -> bool:
    return bool(re.search(r"(?i)(^|[,;\t\"<])(title|description|comments?|notes?|artist)([,;\t\">]|$)", header))


def _has_text_field(tree: MediaTree, file: str, stems: set[str], is_twin: bool) -> bool:
    """Whether JSON, YAML, XML or a table has sentences under a name for text, and is about this media."""
    try:
        head = "\n".join(Probe(tree.root / file).lines)
    except PrepError:
        return False
    is_about_media = is_twin or not stems.isdisjoint(_CODE.findall(head))
    return is_about_media and bool(SENTENCE.search(head) and _TEXT_FIELD.search(head))


def may_be_transcripts(name: str) -> bool:
    """Whether a file may hold transcripts, by its name alone."""
    is_text = os.path.splitext(name.lower())[1] in (*_FOR_SPEECH, *_DOCUMENTS, ".csv", ".tsv")
    return is_text and not ABOUT_CORPUS.search(name.rpartition("/")[2])


def unused_text(tree: MediaTree, pairs: Pairs) -> list[str]:
    """List the files that may hold transcripts, by path from the root. READMEs and speaker tables do not count."""
    stems = tree.media_stems()
    sure, plain, structured = list(pairs.unmatched), [], []
    for folder, names in tree.others.items():
        is_code = "script" in folder and any(name.endswith((".py", ".sh", ".pl")) for name in names)
        for name in () if folder in pairs.measurements else names:
            stem, suffix = os.path.splitext(name.lower())
            is_document, is_twin = suffix in _DOCUMENTS, name.partition(".")[0] in stems
            if tree.is_other_text(folder + name) or (ABOUT_CORPUS.search(name) and not is_twin):
                continue
            is_named = _NAMED_FOR_TEXT.search(stem if is_code else folder + stem) and (
                is_document or suffix in _STRUCTURED or is_list_name(name)
            )
            if suffix in _FOR_SPEECH or is_named or (is_document and is_twin and suffix != ".xml"):
                sure.append(folder + name)
                continue
            if suffix in _STRUCTURED and not name.endswith(".info.json"):
                structured.append((folder + name, is_twin))
            if is_list_name(name) or (suffix in _STRUCTURED and not is_twin):
                plain.append(folder + name)
    sure += [file for file, is_twin in structured[:_OPENED] if _has_text_field(tree, file, stems, is_twin)]
    numbered = [file for file in plain if re.search(r"[0-9][^/]*\.txt$", file)]
    sure += numbered if len(numbered) >= max(2, len(stems) / 2) else ()
    opened = [file for file in plain[:_OPENED] if not file.endswith(".json")]
    sure += [file for file in opened if _has_sentences_for_media(tree, file, stems, file not in pairs.unreadable)]
    sure += [file for file, error in pairs.unreadable.items() if isinstance(error, UnclearColumns)]
    sure = list(dict.fromkeys(sure))
    return [file for file in sure[:100] if not is_output_file(tree.root / file)] + sure[100:]


def listed(files: list[str]) -> str:
    return some_of(files, _SHOWN)


def refusal(tree: MediaTree, pairs: Pairs, files: list[str]) -> UnusedText:
    causes = [*(str(pairs.unreadable[file]) for file in files if file in pairs.unreadable), *pairs.clashes.values()]
    timed = [suffix for file in files[:_SHOWN] if (suffix := os.path.splitext(file)[1]).lower() in _FOR_SPEECH]
    if timed and timed[0].lower() in TIMED_SUFFIXES:
        causes.append(f"A {timed[0]} file needs the name of its recording, as talk{timed[0]} has that of talk.wav")
    elif timed:
        causes.append(
            f"prep does not read {timed[0]} files; give their segments as a table of audio, start, end and text"
        )
    folder, names = next(iter(tree.media.items()))
    cause = (
        causes[0].rstrip(".")
        if causes
        else (
            f"{folder}{names[0]} needs a .txt of its name, or a line in a list that is its name, a space and its text"
        )
    )
    return UnusedText(
        f"{tree.root}: the media has no transcripts, and these text files could not be paired with it: "
        f"{listed(files)}. {cause}. If the media is meant to be unlabelled, write `columns: {{text: null}}` on the "
        "source."
    )
