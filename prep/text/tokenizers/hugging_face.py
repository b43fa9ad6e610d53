"""Any tokenizer that Transformers loads."""

import inspect
import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core.errors import PrepError, import_extra, suggest
from prep.core.redaction import is_secret, redacted, secrets_in
from prep.text.batches import Texts, strings
from prep.text.languages.choice import LanguageChoice, distinct_languages
from prep.text.tokenizers import language_tokens
from prep.text.tokenizers.base import DESCRIPTION_FILE, Encoded, Tokenizer, encode_in_groups, end_to_end, json_file

_PLACES = ("name_or_path", "is_local", "local_files_only", "tokenizer_file", "vocab_file", "special_tokens_map_file")
_FETCHING = ("token", "proxies", "headers", "cache_dir", "force_download", "revision", "subfolder")
_REMOVED = b"<removed>"
_WHOLE = {"padding": False, "truncation": False, "return_attention_mask": False, "verbose": False}
# What Transformers takes from `**kwargs`, so that no signature shows it.
_GENERAL_OPTIONS = (
    *("add_bos_token", "add_eos_token", "add_prefix_space", "additional_special_tokens", "backend", "chat_template"),
    *("clean_up_tokenization_spaces", "code_revision", "extra_special_tokens", "fix_mistral_regex", "from_slow"),
    *("gguf_file", "legacy", "local_files_only", "model_input_names", "model_max_length", "padding_side"),
    *("sp_model_kwargs", "split_special_tokens", "tokenizer_type", "truncation_side", "use_fast"),
)


class HuggingFace(Tokenizer):
    kind = "huggingface"

    def __init__(
        self,
        name: str,
        trust_remote_code: bool = False,
        special_tokens: bool = False,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # such as that torch is missing
        transformers = import_extra("transformers", "transformers", f"The tokenizer {name}")
        self.name, self.special_tokens = name, special_tokens
        self.choice: LanguageChoice | None = None
        """Set where each row's labels hold its language's token."""
        given = dict(options or {})
        # Transformers takes a language unchecked, and makes a token of the vocabulary of any secret named `*_token`.
        secrets = {key for key, value in given.items() if is_secret(key, value)} - {"token"}
        withheld = {*language_tokens.LANGUAGE_OPTIONS, "task", *secrets}
        options = {key: value for key, value in given.items() if key not in withheld}
        try:
            if os.path.isfile(name):
                self.pretrained = transformers.PreTrainedTokenizerFast(tokenizer_file=name, **options)
            else:
                self.pretrained = transformers.AutoTokenizer.from_pretrained(
                    name, trust_remote_code=trust_remote_code, **options
                )
        except Exception as error:  # the Rust library raises plain Exception
            if "trust_remote_code" in str(error):
                raise PrepError(
                    f"The tokenizer {name} runs code of its own. If you have read and trust that code, "
                    "set `trust_remote_code: true`."
                ) from None
            cause = redacted(str(error).strip().partition("\n")[0], secrets_in(given))
            raise PrepError(f"Cannot load the tokenizer {name}: {cause}") from None
        if set(self.pretrained.get_vocab()) <= {*self.pretrained.all_special_tokens, "▁"}:
            raise PrepError(f"The tokenizer {name} has no vocabulary. Are some of its files missing?")
        ours, plain = type(self.pretrained), transformers.PreTrainedTokenizerFast
        self._is_plain = all(getattr(ours, step) is getattr(plain, step) for step in ("__call__", "_encode_plus"))
        self._check_options(given)
        if language_tokens.is_whisper(self.pretrained) and (task := given.get("task")) is not None:
            if task not in language_tokens.WHISPER_TASKS:
                raise PrepError(f"Whisper has no task '{task}'. {suggest(str(task), language_tokens.WHISPER_TASKS)}")
            if self.language_codes:
                self.pretrained.set_prefix_tokens(task=task)
            elif task != "transcribe":
                raise PrepError(f"{name} knows only English, so it cannot {task}.")

    def _check_options(self, options: Mapping[str, Any]) -> None:
        """Refuse unknown options, which Transformers would keep without a word."""
        kinds = type(self.pretrained).__mro__
        if not kinds[0].__module__.startswith("transformers."):  # a tokenizer's own code may read any
            return
        known = {name for kind in kinds for name in inspect.signature(kind.__init__).parameters}  # type: ignore[misc]
        known |= {*_GENERAL_OPTIONS, *_FETCHING, *self.pretrained.SPECIAL_TOKENS_ATTRIBUTES}
        known |= {*self.pretrained.init_kwargs} - {*options}
        known -= {"self", "args", "kwargs"}
        for option in options:
            if option not in known:
                raise PrepError(f"The tokenizer {self.name} has no option '{option}'. {suggest(option, known)}")

    @cached_property
    def language_codes(self) -> Sequence[str]:
        """The languages that it has a token for."""
        return language_tokens.language_codes(self.pretrained)

    def use_languages(self, choice: LanguageChoice) -> None:
        """Give each row the token of its own language from here on."""
        self.choice = choice
        if choice.default:
            language_tokens.set_language(self.pretrained, choice.resolve(choice.default))
        if language_tokens.is_whisper(self.pretrained):
            self.pretrained.set_prefix_tokens(task=self.pretrained.task or "transcribe")
            if not choice.default:
                language_tokens.clear_language(self.pretrained)

    def encode_batches(self, texts: Texts, languages: Texts | None = None) -> Iterator[pa.ListArray]:
        if self.choice is None:
            yield from super().encode_batches(texts)
            return
        spelt = pa.nulls(len(texts), pa.string()) if languages is None else languages.cast(pa.string())
        values = distinct_languages(spelt.filter(texts.is_valid()))
        codes = [self.choice.code(lang) for lang in values]
        if None in codes:
            raise PrepError(f"The labels of {self.name} hold each row's language, so pass the languages too.")
        groups = np.asarray(pc.index_in(spelt, pa.array(values, pa.string())).fill_null(0))

        def encode(group: int, batch: pa.StringArray) -> Encoded:
            with language_tokens.in_language(self.pretrained, (codes and codes[group]) or self.language_codes[0]):
                return self._encode(batch)

        yield from encode_in_groups(texts, groups, encode)

    def count(self, texts: Texts, languages: Texts | None = None) -> np.ndarray:
        # Any language's token counts as one.
        return super().count(texts, pa.repeat(self.language_codes[0], len(texts)) if self.choice else None)

    def encode_alone(self, texts: Sequence[str]) -> list[list[int]]:
        return self.pretrained(list(texts), add_special_tokens=False, **_WHOLE)["input_ids"]

    @cached_property
    def tokens(self) -> Sequence[str]:
        by_id = {index: token for token, index in self.pretrained.get_vocab().items()}
        return [by_id.get(index, f"<unused{index}>") for index in range(max(by_id) + 1)]

    @cached_property
    def unknown_ids(self) -> Sequence[int]:
        unknown = self.pretrained.unk_token_id
        if unknown is None and self.pretrained.is_fast:  # a bare tokenizer.json names it only in its model
            model = json.loads(self.pretrained.backend_tokenizer.to_str())["model"]
            unknown = model.get("unk_id", self.pretrained.get_vocab().get(model.get("unk_token")))
        # Byte-level tokenizers know all text, and give the role to their end-of-text token.
        return () if unknown in (None, self.pretrained.eos_token_id) else (unknown,)

    @property
    def pad_id(self) -> int | None:
        return self.pretrained.pad_token_id

    def decode(self, ids: Sequence[int]) -> str:
        silent = set(self.pretrained.all_special_ids).difference(self.unknown_ids)
        spoken = [int(index) for index in ids if int(index) not in silent]
        return self.pretrained.decode(spoken, clean_up_tokenization_spaces=False)

    def files(self) -> dict[str, bytes]:
        with tempfile.TemporaryDirectory() as folder:
            self.pretrained.save_pretrained(folder)
            paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
            files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        # A folder that was saved with a secret among its options holds it, even as a token.
        for secret in secrets_in(json.loads(files["tokenizer_config.json"])):
            files = {
                name: content.replace(secret.encode(), _REMOVED) if name.endswith(".json") else content
                for name, content in files.items()
            }
        config = json.loads(files["tokenizer_config.json"])
        description: dict[str, Any] = {"type": self.kind, "special_tokens": self.special_tokens}
        if self.choice:
            description |= {"language": self.choice.default, "language_codes": dict(self.choice.renames)}
        kept = {key: config[key] for key in sorted(config) if key not in (*_PLACES, *_FETCHING)}
        return files | {DESCRIPTION_FILE: json_file(description), "tokenizer_config.json": json_file(kept)}

    def _encode(self, batch: pa.StringArray) -> Encoded:
        texts = strings(batch)
        if self.choice and not language_tokens.is_whisper(self.pretrained):
            rows = self.pretrained(text_target=texts, **_WHOLE)["input_ids"]
        elif self._is_plain:
            # This call sets up the Rust tokenizer, which then need not work out offsets and masks.
            self._through_transformers([""])
            encode = self.pretrained.backend_tokenizer.encode_batch_fast
            rows = [each.ids for each in encode(texts, add_special_tokens=self.special_tokens)]
        else:
            rows = self._through_transformers(texts)
        return end_to_end([ids if valid else [] for ids, valid in zip(rows, batch.is_valid().to_pylist(), strict=True)])

    def _through_transformers(self, texts: list[str]) -> list[list[int]]:
        return self.pretrained(texts, add_special_tokens=self.special_tokens, **_WHOLE)["input_ids"]
