"""All that `prep buckets` does between its flags and its printing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import ValidationError

from prep.bin_estimation.collector import Collected
from prep.bin_estimation.inputs import Input
from prep.bin_estimation.options import LengthOptions
from prep.buckets import comparison
from prep.buckets.bins import NO_BIN
from prep.buckets.estimate import BucketOptions, Estimate, Lengths, estimate
from prep.core.errors import PrepError
from prep.core.settings import Settings
from prep.core.validation import first_mistake
from prep.guard.files import OutputFile
from prep.nemo.config import Budget, TrainingConfig, batch_sizes, nemo_settings
from prep.store.versions import Version

Options = TypeVar("Options", bound=Settings)

# Training measures and filters rows by these, so a config and its bins must agree on them.
_FROM_CONFIG = ("prompt_format", "audio_locator_tag", "text_field", "lang_field", "min_duration", "max_duration")
_RATE_LIMITS = ("min_tps", "max_tps")
_FROM_CONFIG_IN_TOKENS = ("token_equivalent_duration", "measure_total_length")


@dataclass(frozen=True)
class Result:
    found: Estimate
    collected: Collected
    settings: dict[str, Any]
    """For NeMo's `train_ds`."""
    notes: list[str]

    def report(self) -> dict[str, Any]:
        """What `--json` prints."""
        found, seconds = self.found, self.collected.seconds
        edges = None if seconds is None else comparison.lhotse_edges(seconds, found.lengths.weights, found.options)
        return {
            **found.summary(),
            "bins": self.settings["bucket_duration_bins"],
            "batch_sizes": self.settings.get("bucket_batch_size"),
            "method": found.options.method,
            "read": self.collected.read,
            "rejected": self.collected.rejected,
            "nemo": self.settings,
            "lhotse": None if edges is None else {"num_buckets": len(edges) + 1, "duration_bins": edges},
            "compared": comparison.baselines(found),
            "curve": comparison.padding_curve(found),
            "distribution": comparison.distributions(found),
        }


def find_buckets(
    written: str,
    given: Mapping[str, Any],
    *,
    budget: Budget | None = None,
    configs: tuple[Path, Path] | None = None,
    store: Path | None = None,
) -> Result:
    """`given` holds options of either kind, and `lower` and `upper` in the unit in use. `configs` is from and to."""
    reads = {"--source-config": str(configs[0]), "INPUT": written} if configs else {}
    reads |= {f"the tokenizer {name}": name for name in given.get("tokenizer", ())}
    out = configs and OutputFile(configs[1], "buckets", reads=reads)
    if out:
        out.check_place()
    config = TrainingConfig.read(configs[0]) if configs else None
    source = Input.open(written, given.get("split"), store)
    options, notes = _with_defaults(dict(given), source, config)
    buckets, lengths = _validated(BucketOptions, options), _validated(LengthOptions, options)

    collected = source.collect(lengths, buckets)
    top = lengths.max_duration if lengths.max_duration != inf else None
    found = estimate(collected.lengths, buckets, top)
    sizes = batch_sizes(found, budget) if budget else config.batch_sizes(found) if config else None
    settings = nemo_settings(found, sizes)
    notes += collected.notes + _cautions(found, sizes, collected.unsampled)
    if config and out:
        measuring = {name: options[name] for name in _FROM_CONFIG if options.get(name) not in (None, inf, -inf)}
        if measuring.get("prompt_format") in ("chat-template", "hf"):  # NeMo has its own name for each template.
            del measuring["prompt_format"]
        version = source.rows.path if isinstance(source.rows, Version) else None
        replace(out, version=version).write(config.patched(measuring | settings).encode())
        notes.append(f"Wrote {out.path}.")
    return Result(found, collected, settings, notes)


def _with_defaults(
    given: dict[str, Any], source: Input, config: TrainingConfig | None
) -> tuple[dict[str, Any], list[str]]:
    """Flags come first, then the training config, then the input's own stage."""
    staged = source.stage_options()
    if "buckets" in given or "sub_buckets" in given:
        staged = {name: value for name, value in staged.items() if name not in ("buckets", "sub_buckets")}
    in_tokens = (staged | given).get("unit", "tokens") == "tokens"
    for flag, end in (("lower", "min"), ("upper", "max")):
        if flag in given:
            given[f"{end}_{'tokens' if in_tokens else 'duration'}"] = given.pop(flag)
    if config is None:
        return staged | given, []
    names = [name for name in _FROM_CONFIG + _FROM_CONFIG_IN_TOKENS * in_tokens if name not in given]
    configured = {name: value for name in names if (value := config.value(name)) is not None}
    if "tokenizer" in given:
        # One number is a filter. A list belongs to the old bins.
        rates = {name: config.value(name) for name in _RATE_LIMITS if name not in given}
        configured |= {name: rate for name, rate in rates.items() if isinstance(rate, int | float) and rate > 0}
    listed = ", ".join(f"{name}={value}" for name, value in configured.items())
    return staged | configured | given, [f"From {config.path}: {listed}."] if configured else []


def _validated(kind: type[Options], options: Mapping[str, Any]) -> Options:
    try:
        return kind.model_validate({name: value for name, value in options.items() if name in kind.model_fields})
    except ValidationError as error:
        raise PrepError(first_mistake(error, kind, key=lambda keys: f"--{keys[0].replace('_', '-')}")) from None


def _cautions(found: Estimate, sizes: list[int] | None, others: Lengths | None) -> list[str]:
    """`others` are the rows that a sample passed over."""
    unsampled = np.count_nonzero(found.bins.assign(others.inputs, others.outputs) == NO_BIN) if others else 0
    is_2d, is_nemo = found.bins.outputs is not None, found.options.method == "nemo"
    cautions = {
        f"{found.unassigned:,} row(s) that are not outliers fit no bin, and NeMo drops them without a word. "
        "--method optimal leaves none.": found.unassigned,
        f"{found.hidden_outliers:,} row(s) have far more output than rows of their length, but hide from the Z-score "
        "and stretch the bins. --outlier-score mad leaves them out.": found.hidden_outliers,
        f"{unsampled:,} row(s) outside the sample fit no bin, and NeMo would drop them without a word. "
        "Without -n, only outliers have none.": unsampled,
        "NeMo's method gives weights no effect on the bins unless -n draws a sample.": (
            is_nemo and found.lengths.weights is not None
        ),
        "NeMo needs bucket_batch_size with 2D bins. --batch-duration or --batch-tokens gives it.": is_2d and not sizes,
        "No example has any context, so 1D bins on it tell none apart. Add -m or -s.": (
            not is_2d and not found.lengths.inputs.any()
        ),
    }
    return [caution for caution, applies in cautions.items() if applies]
