"""From lengths to bins: the one implementation behind `prep buckets` and the `estimate_buckets` stage."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from prep.buckets import nemo
from prep.buckets.bins import NO_BIN, Bins, Padding
from prep.buckets.histogram import Histogram
from prep.buckets.optimal import optimal_bins_1d, optimal_bins_2d
from prep.buckets.outliers import Score, outlier_scores
from prep.buckets.units import Quantization, Unit, audio_tokens, quantize_up, round_up
from prep.core.errors import PrepError
from prep.core.settings import Settings

BINS_FILE = "buckets.json"
MAX_BINS = 1000
Method = Literal["optimal", "nemo"]

_FAR_RATIO = 3


class BucketOptions(Settings):
    buckets: int = Field(30, ge=1, le=MAX_BINS, description="The number of buckets on the input length.")
    sub_buckets: Annotated[int, Field(ge=1, le=MAX_BINS)] | None = Field(
        None, description="None gives 1D bins, and finds no outliers."
    )
    method: Method = Field("optimal", description="Minimise padding, or give exactly NeMo's equal-mass bins.")
    unit: Unit = Field("tokens", description="Of the input length.")
    token_equivalent_duration: float = Field(
        0.08, ge=1e-6, allow_inf_nan=False, description="The seconds of audio that count as one token."
    )
    z_threshold: Annotated[float, Field(gt=0)] | None = Field(
        None, description="By default 6 in tokens and 4 in seconds, as in NeMo. Infinity keeps every row."
    )
    outlier_score: Score = Field(
        "zscore", description="`mad` uses the median, so that many outliers cannot hide each other."
    )
    output_weight: float = Field(
        1.0, ge=0, le=1e6, description="The optimal method minimises input padding + this x output padding."
    )
    quantize: Quantization = Field(
        "none", description="Allow only caps that are powers of two, or sums of two of them."
    )
    measure_total_length: bool = Field(False, description="Whether 1D bins measure input plus output.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.max_bins > MAX_BINS:
            raise ValueError(f"buckets x sub_buckets is {self.max_bins}, and the limit is {MAX_BINS} bins")
        if self.unit == "seconds" and (self.quantize != "none" or self.measure_total_length):
            raise ValueError("quantising and measuring the total length need lengths in tokens, not seconds")
        if self.method == "nemo" and (self.outlier_score != "zscore" or self.output_weight != 1):
            raise ValueError("NeMo's method has no MAD score and no output weight; use the optimal method")
        return self

    @property
    def max_bins(self) -> int:
        return self.buckets * (self.sub_buckets or 1)

    @property
    def threshold(self) -> float:
        return self.z_threshold or (6.0 if self.unit == "tokens" else 4.0)

    @property
    def input_scale(self) -> float:
        """Tokens in one unit of input."""
        return 1.0 if self.unit == "tokens" else 1 / self.token_equivalent_duration

    def in_unit(self, seconds: np.ndarray) -> np.ndarray:
        return audio_tokens(seconds, self.token_equivalent_duration) if self.unit == "tokens" else seconds


@dataclass(frozen=True, eq=False)
class Lengths:
    """One entry per row, as the bins measure it."""

    inputs: np.ndarray
    outputs: np.ndarray | None = None
    weights: np.ndarray | None = None
    """How often each row is drawn, relative to the others."""

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: np.ndarray) -> "Lengths":
        if rows.dtype == bool and rows.all():
            return self
        outputs, weights = (None if values is None else values[rows] for values in (self.outputs, self.weights))
        return Lengths(self.inputs[rows], outputs, weights)

    def ratios(self, unit: Unit) -> np.ndarray:
        """Output tokens per input token, or per second."""
        assert self.outputs is not None
        return self.outputs / (np.maximum(self.inputs, 1) if unit == "tokens" else self.inputs)


def known_weights(weights: np.ndarray) -> np.ndarray | None:
    """Rows of a source without a weight, which have NaN, are drawn as often as the average weighted row."""
    known = weights[weights > 0]
    return None if np.isnan(weights).all() else np.nan_to_num(weights, nan=known.mean() if len(known) else 1.0)


@dataclass(frozen=True, eq=False)
class Estimate:
    """Fitted bins, the rows that they were fitted on, and how well they serve those."""

    options: BucketOptions
    bins: Bins
    lengths: Lengths
    scores: np.ndarray
    """Each row's outlier score."""

    @cached_property
    def outliers(self) -> np.ndarray:
        return self.scores > self.options.threshold

    @cached_property
    def hidden_outliers(self) -> int:
        """Rows with several times the usual output that the Z-score misses and `mad` finds.

        They may be wrong transcripts or a rarer language, so the user decides.
        """
        options = self.options
        if self.lengths.outputs is None or options.outlier_score == "mad" or options.method == "nemo":
            return 0
        ratios = self.lengths.ratios(options.unit)
        far = ~self.outliers & (ratios > _FAR_RATIO * np.median(ratios))
        # Rarer than this, they neither share a small bucket nor hide each other.
        if np.count_nonzero(far) * 1000 < len(far):
            return 0
        scores = outlier_scores(self.lengths.inputs, ratios, self.lengths.weights, options.buckets, "mad")
        return int(np.count_nonzero(far & (scores > options.threshold)))

    @cached_property
    def kept(self) -> Lengths:
        return self.lengths[~self.outliers] if self.outliers.any() else self.lengths

    @cached_property
    def assigned(self) -> np.ndarray:
        """The bin of each row in `kept`."""
        return self.bins.assign(self.kept.inputs, self.kept.outputs)

    @cached_property
    def unassigned(self) -> int:
        return int(np.count_nonzero(self.assigned == NO_BIN))

    @cached_property
    def padding(self) -> Padding:
        kept = self.kept
        shares = (self.assigned != NO_BIN) * (1.0 if kept.weights is None else kept.weights)
        rows = np.bincount(self.assigned + 1, shares, minlength=len(self.bins) + 1)[1:]
        real_output = 0.0 if kept.outputs is None else (shares * kept.outputs).sum()
        return self.bins.padding(rows, (shares * kept.inputs).sum(), real_output, self.options.input_scale)

    @cached_property
    def histogram(self) -> Histogram:
        return histogram_of(self.kept, self.options)

    def with_bins(self, bins: Bins) -> "Estimate":
        """How other bins would serve the same rows."""
        return replace(self, bins=bins)

    def summary(self) -> dict[str, Any]:
        """The content of `buckets.json`."""
        options = self.options
        ratios = {} if self.bins.max_ratios is None else {"max_tps": self.bins.max_ratios.tolist()}
        return {
            "bins": self.bins.as_list(),
            **ratios,
            "unit": options.unit,
            "token_equivalent_duration": options.token_equivalent_duration,
            "measure_total_length": options.measure_total_length,
            "rows": len(self.lengths),
            "outliers": int(np.count_nonzero(self.outliers)),
            "unassigned": self.unassigned,
            "padding": asdict(self.padding),
        }


def estimate(lengths: Lengths, options: BucketOptions, top_seconds: float | None = None) -> Estimate:
    """Fit bins: 2D ones if `lengths` has outputs. NeMo's method in seconds takes `top_seconds` as its last cap."""
    if not len(lengths):
        raise PrepError("There are no rows to estimate bins from.")
    if lengths.weights is not None and not lengths.weights.any():
        raise PrepError("Every row comes from a source of weight 0, so there are none to estimate bins from.")
    if options.method == "nemo":
        return _as_nemo_does(lengths, options, top_seconds)
    scores = score_outliers(lengths, options)
    kept = lengths[scores <= options.threshold] if scores.max() > options.threshold else lengths
    two_axes = kept.outputs is not None
    limit = options.max_bins if two_axes else options.buckets
    bins = least_padding(histogram_of(kept, options), options, limit, two_axes=two_axes)
    if options.unit == "seconds" and kept.outputs is not None:
        bins = _with_max_ratios(bins, kept)
    return Estimate(options, bins, lengths, scores)


def score_outliers(lengths: Lengths, options: BucketOptions) -> np.ndarray:
    if lengths.outputs is None:
        return np.zeros(len(lengths))
    ratios = lengths.ratios(options.unit)
    return outlier_scores(lengths.inputs, ratios, lengths.weights, options.buckets, options.outlier_score)


def histogram_of(lengths: Lengths, options: BucketOptions) -> Histogram:
    """Count each row at the least caps that are allowed to hold it."""

    def least_cap(values: np.ndarray) -> np.ndarray:
        return round_up(values, 3) if values.dtype.kind == "f" else quantize_up(values, options.quantize)

    return Histogram.of(lengths.inputs, lengths.outputs, lengths.weights, least_cap)


def least_padding(histogram: Histogram, options: BucketOptions, limit: int, *, two_axes: bool) -> Bins:
    """Find at most `limit` bins that pad least."""
    if two_axes:
        return optimal_bins_2d(histogram, limit, options.output_weight)
    return optimal_bins_1d(histogram, limit)


def _with_max_ratios(bins: Bins, kept: Lengths) -> Bins:
    """Give each bucket its top rate, rounded up so that it turns away none of its own rows."""
    tops = np.zeros(len(bins))
    np.maximum.at(tops, np.searchsorted(bins.inputs, kept.inputs), kept.ratios("seconds"))
    return replace(bins, max_ratios=round_up(tops[np.searchsorted(bins.inputs, bins.inputs)], 2))


def _as_nemo_does(lengths: Lengths, options: BucketOptions, top_seconds: float | None) -> Estimate:
    inputs, outputs, scores = lengths.inputs, lengths.outputs, np.zeros(len(lengths))
    shape = options.buckets, options.sub_buckets or 1, options.threshold
    if outputs is None and options.unit == "tokens":
        bins = nemo.token_bins_1d(inputs, options.buckets, options.quantize)
    elif outputs is None:
        bins = nemo.duration_bins_1d(inputs, options.buckets)
    elif options.unit == "tokens":
        bins, scores = nemo.token_bins_2d(inputs, outputs, *shape, options.quantize)
    else:
        bins, scores = nemo.duration_bins_2d(inputs, outputs, *shape, top_seconds)
    return Estimate(options, bins, lengths, scores)
