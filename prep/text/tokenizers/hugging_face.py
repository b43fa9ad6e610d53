"""Any tokenizer that Transformers loads."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from prep.errors import PrepError
from prep.text.batches import strings
from prep.text.extras import import_extra
from prep.text.tokenizers.base import DESCRIPTION_FILE, Encoded, Tokenizer, end_to_end, json_file

_PLACES = ("name_or_path", "is_local", "local_files_only", "tokenizer_file", "vocab_file", "special_tokens_map_file")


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
        self._special_tokens = special_tokens
        try:
            if os.path.isfile(name):
                self.pretrained = transformers.PreTrainedTokenizerFast(tokenizer_file=name, **options or {})
            else:
                self.pretrained = transformers.AutoTokenizer.from_pretrained(
                    name, trust_remote_code=trust_remote_code, **options or {}
                )
        except Exception as error:  # the Rust library raises plain Exception
            if "trust_remote_code" in str(error):
                raise PrepError(
                    f"The tokenizer {name} runs code of its own. If you have read and trust that code, "
                    "set `trust_remote_code: true`."
                ) from None
            raise PrepError(f"Cannot load the tokenizer {name}: {str(error).strip().partition(chr(10))[0]}") from None
        if set(self.pretrained.get_vocab()) <= {*self.pretrained.all_special_tokens, "▁"}:
            raise PrepError(f"The tokenizer {name} has no vocabulary. Are some of its files missing?")
        ours, plain = type(self.pretrained), transformers.PreTrainedTokenizerFast
        self._is_plain = all(getattr(ours, step) is getattr(plain, step) for step in ("__call__", "_encode_plus"))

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
        config = json.loads(files["tokenizer_config.json"])
        return files | {
            DESCRIPTION_FILE: json_file({"type": self.kind, "special_tokens": self._special_tokens}),
            "tokenizer_config.json": json_file({key: config[key] for key in sorted(config) if key not in _PLACES}),
        }

    def _encode(self, batch: pa.StringArray) -> Encoded:
        texts = strings(batch)
        if self._is_plain:
            # This call sets up the Rust tokenizer, which then need not work out offsets and masks.
            self._through_transformers([""])
            encode = self.pretrained.backend_tokenizer.encode_batch_fast
            rows = [each.ids for each in encode(texts, add_special_tokens=self._special_tokens)]
        else:
            rows = self._through_transformers(texts)
        return end_to_end([ids if valid else [] for ids, valid in zip(rows, batch.is_valid().to_pylist(), strict=True)])

    def _through_transformers(self, texts: list[str]) -> list[list[int]]:
        options = {"padding": False, "truncation": False, "return_attention_mask": False, "verbose": False}
        return self.pretrained(texts, add_special_tokens=self._special_tokens, **options)["input_ids"]
