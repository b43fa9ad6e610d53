"""A list of tokens, and the files that hold one."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from prep.core.decoding import decode_file
from prep.core.errors import PrepError
from prep.text.languages.choice import LanguageChoice

FAIRSEQ_SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
"""fairseq puts these at the start of every dictionary itself, and refuses a file that lists them."""
_UNKNOWN_NAMES = ("<unk>", "[UNK]", "<UNK>", "[unk]")
_PAD_NAMES = ("<pad>", "[PAD]", "<PAD>", "[pad]", "<blank>", "<blk>", "<eps>")


@dataclass(frozen=True)
class Vocabulary:
    tokens: tuple[str, ...] = ("<pad>", "<unk>")
    unknown: str = "<unk>"
    pad: str = "<pad>"
    delimiter: str = "|"
    bos: str | None = None
    eos: str | None = None
    upper_cases: bool = False
    """Wav2Vec2's `do_lower_case`, which despite its name upper-cases text before encoding it."""
    frozen: int = 0
    """How many of the tokens came from a file."""
    languages: tuple[str, ...] = ()
    """Those of a file that holds a vocabulary for each, as MMS's does."""
    language: str | None = None
    """The one of them that this is."""

    @cached_property
    def ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}

    @property
    def specials(self) -> set[str]:
        return {self.unknown, self.pad, *filter(None, [self.bos, self.eos])}

    def extended(self, tokens: Iterable[str]) -> Self:
        """Return a copy with the new tokens at the end, so that no id changes."""
        return replace(self, tokens=tuple(dict.fromkeys([*self.tokens, *tokens])))

    def transformers_config(self) -> dict[str, Any]:
        return {"unk_token": self.unknown, "pad_token": self.pad, "bos_token": self.bos, "eos_token": self.eos}


def read_vocabulary(path: Path, language: str | None = None) -> Vocabulary:
    """Read a tokenizer's folder, a `vocab.json`, a fairseq dictionary, or a list of tokens with or without ids.

    `language` chooses among the vocabularies of a file that holds several.
    """
    languages: tuple[str, ...] = ()
    if path.is_dir():
        path = path / "vocab.json"
    config: dict[str, Any] = {}
    if path.suffix.lower() != ".json":
        tokens = _read_lines(path)
    elif path.name == "vocab.json":
        config = read_json(path.with_name("special_tokens_map.json"), optional=True)
        config |= read_json(path.with_name("tokenizer_config.json"), optional=True)
        ids = read_json(path)
        added = {token["content"]: int(index) for index, token in config.get("added_tokens_decoder", {}).items()}
        added |= read_json(path.with_name("added_tokens.json"), optional=True)
        if ids and all(isinstance(each, dict) for each in ids.values()):
            languages, saved = tuple(ids), config.get("target_lang")
            language = LanguageChoice(str(path), languages).resolve(str(language or saved or languages[0]))
            # The added tokens' ids are those of the language that was saved.
            ids, added = ids[language], added if language == saved else {}
        tokens = _in_id_order(ids | added, path)
    else:
        tokens = _in_id_order(read_json(path), path)
    if not tokens:
        raise PrepError(f"{path} holds no tokens.")

    def special(role: str, *usual: str) -> str | None:
        named = config.get(role)
        names = (named["content"] if isinstance(named, dict) else named, *usual)
        return next((name for name in names if name in tokens), None)

    vocabulary = Vocabulary(
        tuple(tokens),
        unknown=special("unk_token", *_UNKNOWN_NAMES) or "<unk>",
        pad=special("pad_token", *_PAD_NAMES) or "<pad>",
        delimiter=special("word_delimiter_token", " ", "<space>", "|", "▁") or "|",
        bos=special("bos_token", "<s>"),
        eos=special("eos_token", "</s>"),
        upper_cases=bool(config.get("do_lower_case")),
        frozen=len(tokens),
        languages=languages,
        language=language if languages else None,
    )
    return vocabulary.extended([vocabulary.unknown, vocabulary.pad])


def read_json(path: Path, optional: bool = False) -> dict[str, Any]:
    if optional and not path.exists():
        return {}
    try:
        content = json.loads(_read_text(path))
    except json.JSONDecodeError as error:
        raise PrepError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    if not isinstance(content, dict):
        raise PrepError(f'{path} must hold a JSON object, such as {{"<pad>": 0, "a": 1}}.')
    return content


def _read_text(path: Path) -> str:
    try:
        return decode_file(path.read_bytes(), path)
    except OSError as error:
        raise PrepError(f"Cannot read the vocabulary {path}: {error.strerror}.") from None


def _in_id_order(written: dict[str, Any], path: Path) -> list[str]:
    ids = {}
    for token, index in written.items():
        if not (digits := str(index).removesuffix(".0")).isdecimal():
            raise PrepError(f"{path} must map each token to a whole number, and {token!r} has {index!r:.40}.")
        ids[token] = int(digits)
    tokens = sorted(ids, key=ids.__getitem__)
    for expected, token in enumerate(tokens):
        if ids[token] != expected:
            raise PrepError(
                f"{path}: ids must count up from 0 with no gap or repeat, but '{token}' has {ids[token]} "
                f"where {expected} is due."
            )
    return tokens


def _read_lines(path: Path) -> list[str]:
    # Split as bytes, at ASCII white space only: a no-break or ideographic space can be a token.
    lines = [[field.decode() for field in line.split()] for line in _read_text(path).encode().splitlines()]
    numbered = any(len(fields) > 1 for fields in lines)
    numbers: dict[str, int] = {}
    for line, fields in enumerate(lines, 1):
        if not fields:
            continue
        if numbered and not (len(fields) == 2 and fields[1].isdecimal()):
            raise PrepError(f"{path}, line {line}: expected a token and a number, such as 'E 51860'.")
        if fields[0] in numbers:
            raise PrepError(f"{path}, line {line}: the token '{fields[0]}' is listed twice.")
        numbers[fields[0]] = int(fields[1]) if numbered else len(numbers)

    # fairseq's dictionaries give counts and never list special tokens; Kaldi's and WeNet's tables give ids and do.
    if not numbered or numbers.keys() & {*_UNKNOWN_NAMES, *_PAD_NAMES, *FAIRSEQ_SPECIALS}:
        if min(numbers.values(), default=0) == 1 and not numbers.keys() & set(_PAD_NAMES):
            numbers["<blank>"] = 0  # ESPnet and auto_avsr leave it out
        return _in_id_order(numbers, path)
    if list(numbers.values()) == list(range(len(numbers))) and not path.name.lower().startswith("dict"):
        raise PrepError(
            f"The numbers in {path} could be ids or fairseq's counts. For ids, list <unk> or <blank> among the "
            "tokens. For a fairseq dictionary, start the file's name with 'dict'."
        )
    return [*FAIRSEQ_SPECIALS, *numbers]
