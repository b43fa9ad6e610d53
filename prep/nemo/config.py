"""The settings that make NeMo train on an estimate, and a copy of a training config that has them."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from prep.buckets.bins import Bins
from prep.buckets.estimate import Estimate
from prep.buckets.units import Unit
from prep.core.decoding import decode_file
from prep.core.errors import PrepError

_SECTIONS = (("data", "train_ds"), ("model", "train_ds"), ("model", "data", "train_ds"), ("train_ds",))


class Budget(NamedTuple):
    """The padded size of one batch."""

    size: float
    unit: Unit


def inline(value: Any) -> str:
    """With no spaces, so that it also serves as an override on NeMo's command line."""
    return json.dumps(value, separators=(",", ":"))


def batch_sizes(found: Estimate, budget: Budget) -> list[int]:
    options = found.options
    size = budget.size
    if budget.unit != options.unit:
        seconds = options.token_equivalent_duration
        size = round(size * seconds if budget.unit == "tokens" else size / seconds, 6)
    sizes = found.bins.batch_sizes(size, with_outputs=options.measure_total_length)
    if not sizes.all():
        raise PrepError(
            f"A batch of {budget.size:g} {budget.unit} cannot hold one row of the bin "
            f"{found.bins.as_list()[int(sizes.argmin())]}. Raise the budget, or leave out long rows with -u."
        )
    return sizes.tolist()


def nemo_settings(found: Estimate, sizes: list[int] | None) -> dict[str, Any]:
    """Keys of `train_ds`."""
    options, bins = found.options, found.bins.as_list()
    # NeMo's 1D script for seconds gives no top cap. Fixed batch sizes need one, or the longest rows are dropped.
    is_open = options.method == "nemo" and options.unit == "seconds" and found.bins.outputs is None and sizes is None
    settings: dict[str, Any] = {
        "use_bucketing": True,
        "num_buckets": options.buckets if is_open else len(bins),
        "bucket_duration_bins": bins[:-1] if is_open else bins,
    }
    if is_open:
        settings["max_duration"] = bins[-1]
    if sizes is not None:
        settings["bucket_batch_size"] = sizes
    if found.bins.max_ratios is not None:
        settings["max_tps"] = found.bins.max_ratios.tolist()
    settings["use_multimodal_sampling"] = options.unit == "tokens"
    if options.unit == "tokens":
        settings["token_equivalent_duration"] = options.token_equivalent_duration
        settings["measure_total_length"] = options.measure_total_length
    return settings


@dataclass(frozen=True)
class TrainingConfig:
    path: Path
    text: str
    document: Mapping[str, Any]
    section: tuple[str, ...]

    @classmethod
    def read(cls, path: Path) -> "TrainingConfig":
        from prep.core.yaml_files import parse_yaml, plain

        text = decode_file(path.read_bytes(), path)
        document = plain(parse_yaml(text, str(path)))
        for section in _SECTIONS:
            if isinstance(_at(document, section), dict):
                return cls(path, text, document, section)
        raise PrepError(f"{path} has no section to patch: none of {', '.join(map('.'.join, _SECTIONS))}.")

    def value(self, name: str) -> Any:
        """A setting of `train_ds`, with its references resolved. None if it is absent or only NeMo can tell."""
        from prep.core.interpolation import References, Unresolved

        section = _at(self.document, self.section)
        try:
            value = References(self.document).resolve(section, name) if name in section else None
        except Unresolved:
            return None
        if isinstance(value, str) and re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):  # NeMo takes a number in quotes.
            return float(value) if "." in value else int(value)
        return None if value == "???" else value

    def batch_sizes(self, found: Estimate) -> list[int]:
        """From the batch that the config already allows, in NeMo's order of precedence."""
        unit: Unit = "tokens" if self.value("use_multimodal_sampling") else "seconds"
        caps, sizes = self.value("bucket_duration_bins"), self.value("bucket_batch_size")
        if isinstance(caps, list) and isinstance(sizes, list) and sizes and len(caps) == len(sizes):
            if not all(map(_is_positive, sizes)):
                raise PrepError(f"{self.path}: bucket_batch_size must list numbers above 0.")
            widths = Bins.from_list(caps).widths(with_outputs=found.options.measure_total_length and unit == "tokens")
            # The smallest old batch is known to fit in memory, and so is one row of the longest old bin.
            return batch_sizes(found, Budget(max(np.min(widths * sizes), widths.max()), unit))
        budgets = [Budget(self.value("batch_duration"), "seconds"), Budget(self.value("batch_tokens"), "tokens")]
        budgets = [budget for budget in budgets if _is_positive(budget.size)]
        rows = self.value("batch_size")
        if budgets:
            allowed = batch_sizes(found, max(budgets, key=lambda budget: budget.unit == unit))
            return [min(size, int(rows)) for size in allowed] if _is_positive(rows) else allowed
        if _is_positive(rows):
            return [int(rows)] * len(found.bins)
        raise PrepError(f"{self.path} does not say how large a batch may be. Give --batch-duration or --batch-tokens.")

    def patched(self, settings: Mapping[str, Any]) -> str:
        """The file's text with these settings, and none left that would stop them from working."""
        from prep.core.yaml_files import parse_yaml, plain
        from prep.nemo.yaml_edit import set_keys

        bins = settings["bucket_duration_bins"]
        if bins != sorted(bins):
            raise PrepError("NeMo's rounding left these bins unsorted, and NeMo refuses those. Use --method optimal.")
        changes: dict[str, Any] = {name: None for name in ("max_tps", "max_tpt") if isinstance(self.value(name), list)}
        if self.section[0] == "model" or self.value("use_lhotse") is False:
            changes["use_lhotse"] = True
        if self.value("pretokenize") is False and (isinstance(bins[0], list) or settings.get("measure_total_length")):
            changes["pretokenize"] = True
        changes = {name: value for name, value in (changes | dict(settings)).items() if self.value(name) != value}

        expected = _with_changes(self.document, self.section, changes)
        try:
            text = set_keys(self.text, self.section, {name: inline(value) for name, value in changes.items()})
        except PrepError as error:
            raise PrepError(f"{self.path}: {error}") from None
        with suppress(PrepError):
            if plain(parse_yaml(text, str(self.path))) == expected:
                return text
        raise PrepError(
            f"{self.path}: other parts of the file share the bucket settings of `{'.'.join(self.section)}` through a "
            "YAML anchor, and would change with them. Write those parts out in place."
        )


def _is_positive(value: Any) -> bool:
    return isinstance(value, int | float) and 0 < value < np.inf


def _at(node: Any, keys: tuple[str, ...]) -> Any:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _with_changes(node: Mapping[str, Any], keys: tuple[str, ...], changes: Mapping[str, Any]) -> dict[str, Any]:
    return {**node, **({keys[0]: _with_changes(node[keys[0]], keys[1:], changes)} if keys else changes)}
