"""All that `prep buckets` does between its flags and its printing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import ValidationError

from prep.bin_estimation.collector import Collected
from prep.bin_estimation.defaults import with_defaults
from prep.bin_estimation.inputs import Input
from prep.bin_estimation.options import LengthOptions
from prep.buckets import comparison
from prep.buckets.bins import NO_BIN, Bins
from prep.buckets.estimate import BucketOptions, Estimate, Lengths, estimate
from prep.buckets.headroom import with_headroom
from prep.core.errors import PrepError
from prep.core.settings import Settings
from prep.core.validation import first_mistake
from prep.guard.files import OutputFile
from prep.nemo import loader, trainer
from prep.nemo.budget import Budget, TriedBudget, config_budget
from prep.nemo.config import TRAINER, TrainingConfig
from prep.nemo.settings import nemo_settings
from prep.store.versions import Version

Options = TypeVar("Options", bound=Settings)


@dataclass(frozen=True)
class Result:
    """An estimate, and the settings that follow from it."""

    found: Estimate
    collected: Collected
    bins: Bins
    """The fitted bins with headroom, which are those to train on."""
    settings: dict[str, Any]
    """For NeMo's `train_ds`."""
    section: str | None
    """The dotted path of `train_ds`, if a training config was given."""
    trainer: dict[str, Any]
    batches: int | None
    """In one pass over the rows, on all GPUs together."""
    notes: list[str]
    constraint: dict[str, list] | None
    """For Lhotse, where the batch sizes follow no one budget."""

    def caps(self, bins: Bins) -> list[Any]:
        """List the caps. As in NeMo's 1D script for seconds, the top one is left out unless batch sizes need it."""
        options, caps = self.found.options, bins.as_list()
        is_open = options.method == "nemo" and options.unit == "seconds" and bins.outputs is None and not self.batches
        return caps[:-1] if is_open else caps

    def bare_bins(self) -> list[Any]:
        """What `-q` prints. NeMo adds an open bin after 1D bins that have no sizes, so those need no headroom."""
        return self.caps(self.bins if self.batches or self.bins.outputs is not None else self.found.bins)

    def report(self) -> dict[str, Any]:
        """What `--json` prints."""
        found, seconds = self.found, self.collected.seconds
        edges = None if seconds is None else comparison.lhotse_edges(seconds, found.lengths.weights, found.options)
        return {
            **found.summary(),
            "bins": self.caps(found.bins),
            "batch_sizes": self.settings.get("bucket_batch_size"),
            "batches": self.batches,
            "method": found.options.method,
            "read": self.collected.read,
            "rejected": self.collected.rejected,
            "nemo": self.settings,
            "nemo_section": self.section,
            "trainer": self.trainer,
            "lhotse": None if edges is None else {"num_buckets": len(edges) + 1, "duration_bins": edges},
            **({"lhotse_constraint": self.constraint} if self.constraint else {}),
            "compared": comparison.baselines(found),
            "curve": comparison.padding_curve(found),
            "distribution": comparison.distributions(found),
        }


def find_buckets(
    written: str,
    given: Mapping[str, Any],
    *,
    budget: Budget | TriedBudget | None = None,
    configs: tuple[Path, Path] | None = None,
    store: Path | None = None,
) -> Result:
    """Estimate bins for the INPUT `written`, work out NeMo's settings for them, and patch a config if asked.

    `given` holds the flags by name, with `lower` and `upper` in the unit in use. `configs` is the source and its copy.
    """
    reads = {"--source-config": str(configs[0]), "INPUT": written} if configs else {}
    reads |= {f"the tokenizer {name}": name for name in given.get("tokenizer", ())}
    out = configs and OutputFile(configs[1], "buckets", reads=reads)
    if out:
        out.check_place()
    named_config = TrainingConfig.read(configs[0]) if configs else _config_in(written)
    # A config that is only INPUT counts where the settings for its bare rows would be wrong.
    config = named_config if named_config and (configs or loader.changes_batches(named_config)) else None
    if config:
        loader.refuse_unsupported(config, is_2d=False)
    source = Input.open(written, given.get("split"), store, config and config.value("reweight_temperature"))
    options, notes = with_defaults(given, source, config)
    buckets, lengths = _validated(BucketOptions, options), _validated(LengthOptions, options)
    if config and not isinstance(budget, TriedBudget):
        budget = config_budget(config, budget, buckets)

    collected = source.collect(lengths, buckets)
    found, bins = _fit(collected, buckets, lengths.max_duration, config, bool(given.get("drop_outliers")))
    sizes = budget.batch_sizes(bins, found.bins, buckets) if budget else None
    # Multimodal sampling switches `batch_duration` off and needs a tokenizer, so it is for those who need it.
    wants_tokens = config or (budget and budget.unit == "tokens") or buckets.measure_total_length or not source.is_audio
    settings = nemo_settings(bins, buckets, sizes, in_seconds=buckets.unit == "seconds" or not wants_tokens)
    settings |= {name: value for name, value in _filters(options).items() if name not in settings}
    batches = None if sizes is None else _batches(bins, sizes, collected)
    notes += [*collected.notes, *_warnings(found, bins, settings, collected.unsampled)]

    for_trainer: dict[str, Any] = trainer.ALWAYS
    if config and batches:
        changes, loader_notes = loader.needed_changes(config, settings)
        for_trainer, trainer_notes = trainer.trainer_changes(config, batches, len(bins), given.get("gpus"))
        notes += [*_config_filter_notes(collected, options, given), *loader_notes, *trainer_notes]
        if out:
            patched = config.patched({config.section: changes} | ({TRAINER: for_trainer} if for_trainer else {}))
            version = source.rows.path if isinstance(source.rows, Version) else None
            replace(out, version=version).write(patched.encode())
            notes.append(f"Wrote {out.path}.")
        else:
            settings |= changes
    constraint = None
    if sizes and isinstance(budget, TriedBudget):
        constraint = budget.for_lhotse(bins, sizes, buckets)
        notes.append(
            "The batch sizes are for the model under `train:`. Another, such as NeMo's, may need smaller ones."
        )
    section = ".".join(named_config.section) if named_config else None
    return Result(found, collected, bins, settings, section, for_trainer, batches, notes, constraint)


def _config_in(written: str) -> TrainingConfig | None:
    """Read INPUT as a training config, if it is one."""
    path = Path(written).expanduser()
    return TrainingConfig.find(path) if path.suffix.lower() in (".yaml", ".yml") and path.is_file() else None


def _fit(
    collected: Collected,
    buckets: BucketOptions,
    max_duration: float | None,
    config: TrainingConfig | None,
    drop_outliers: bool,
) -> tuple[Estimate, Bins]:
    """Fit bins. Also returns the bins to train on, which have headroom unless the method is NeMo's."""
    top = max_duration if max_duration != inf else None
    found = estimate(collected.lengths, buckets, top)
    if buckets.method != "optimal":
        return found, found.bins
    rows = [found.kept if drop_outliers else found.lengths, *filter(None, [collected.unsampled])]
    error = max(collected.duration_error, loader.TARRED_ERROR if config and loader.is_tarred(config) else 0)
    return found, with_headroom(found.bins, rows, error, buckets, top)


def _config_filter_notes(collected: Collected, options: Mapping[str, Any], flags: Mapping[str, Any]) -> list[str]:
    """Say how many rows each limit leaves out, for the limits that no flag set."""
    counted = "row(s), counting each speed," if options.get("perturb_speed") else "row(s)"
    return [
        f"NeMo will leave out {count:,} {counted} by {name}={options[name]:g}. --{name.replace('_', '-')} changes it."
        for name, count in collected.rejected.items()
        if name.startswith(("min_", "max_")) and name in options and name not in flags
    ]


def _validated(kind: type[Options], options: Mapping[str, Any]) -> Options:
    try:
        return kind.model_validate({name: value for name, value in options.items() if name in kind.model_fields})
    except ValidationError as error:
        raise PrepError(first_mistake(error, kind, key=lambda keys: f"--{keys[0].replace('_', '-')}")) from None


def _filters(options: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of `train_ds` that make NeMo measure and filter rows as they were here."""
    names = (*loader.MEASURING, *loader.RATE_LIMITS, *loader.TEXT_LIMITS)
    values = {name: options[name] for name in names if options.get(name) not in (None, inf, -inf)}
    if values.get("prompt_format") in ("chat-template", "hf"):  # NeMo has its own name for each template.
        del values["prompt_format"]
    # NeMo refuses a fraction for these. Rounded down, a lower limit drops no row that was counted.
    return values | {name: int(values[name]) for name in values.keys() & {*loader.WHOLE_LIMITS}}


def _batches(bins: Bins, sizes: list[int], collected: Collected) -> int:
    """The batches in one pass, where each row comes as often as its weight says."""
    rows = collected.lengths
    counts = np.bincount(bins.assign(rows.inputs, rows.outputs) + 1, rows.weights, len(bins) + 1)
    return max(1, int(np.ceil((counts[1:] * (collected.passing / counts.sum()) / sizes).round(6)).sum()))


def _without_bin(bins: Bins, rows: Lengths | None) -> int:
    return int(np.count_nonzero(bins.assign(rows.inputs, rows.outputs) == NO_BIN)) if rows else 0


def _warnings(found: Estimate, bins: Bins, settings: Mapping[str, Any], unsampled: Lengths | None) -> Iterator[str]:
    """Warn of rows that NeMo would drop, and of settings that it would ignore. `bins` are those to train on."""
    if found.unassigned:
        yield (
            f"{found.unassigned:,} row(s) that are not outliers fit no bin, and NeMo drops them without a word. "
            "--method optimal leaves none."
        )
    outliers = np.count_nonzero(found.outliers)
    if outliers and (dropped := _without_bin(bins, found.lengths[found.outliers])):
        yield f"{dropped:,} of the {outliers:,} outlier(s) fit no bin, and NeMo drops them without a word."
    elif outliers:
        yield (
            f"{outliers:,} outlier(s) have far more output than rows of their length, and their transcripts may be "
            "wrong. They did not shape the bins, but NeMo will train on them. --drop-outliers leaves no room for them."
        )
    if found.hidden_outliers:
        yield (
            f"{found.hidden_outliers:,} row(s) have far more output than rows of their length, but hide from the "
            "Z-score and stretch the bins. --outlier-score mad leaves them out."
        )
    if lost := _without_bin(bins, unsampled):
        yield (
            f"{lost:,} row(s) outside the sample fit no bin, and NeMo would drop them without a word. "
            "--method optimal leaves none."
        )
    if found.options.method == "nemo" and found.lengths.weights is not None:
        yield "NeMo's method gives weights no effect on the bins unless -n draws a sample."
    is_2d, has_sizes = bins.outputs is not None, "bucket_batch_size" in settings
    if is_2d and not has_sizes:
        yield (
            "NeMo takes 2D bins only with bucket_batch_size, so the settings for it are 1D. "
            "--batch-duration or --batch-tokens gives the 2D ones."
        )
    if settings["use_multimodal_sampling"] and not has_sizes:
        yield "With multimodal sampling, NeMo ignores batch_duration. Set batch_tokens, or give --batch-tokens."
    if not is_2d and not found.lengths.inputs.any():
        yield "No example has any context, so 1D bins on it tell none apart. Add -m or -s."
