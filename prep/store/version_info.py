"""The type of version.json. docs/format.md gives each field's meaning.

These are plain dictionaries, so a field that another release wrote is carried along when the file is rewritten.
"""

from typing import Any, NotRequired, TypedDict


class RecordingSeconds(TypedDict):
    """Where the time of a split's recordings went. `seconds` is `kept` plus `rejected` plus `not_speech`."""

    count: int
    unmeasured: int
    seconds: float
    kept: float
    rejected: float
    not_speech: float
    reasons: dict[str, float]


class SplitSummary(TypedDict):
    training: bool
    read: int
    kept: int
    rejected: int
    seconds: float | None
    reasons: dict[str, int]
    recordings: NotRequired[RecordingSeconds]


class ErrorRates(TypedDict):
    rows: int
    wer: float | None
    """Leaves out the `unspaced_rows`, whose words have no spaces between them."""
    cer: float | None
    unspaced_rows: int


class CorpusErrorRates(ErrorRates):
    splits: dict[str, ErrorRates]
    languages: dict[str, ErrorRates]
    model_labelled: ErrorRates | None
    """Of transcripts that another model wrote. They count nowhere else."""


class ManifestRead(TypedDict):
    path: str
    format: str
    split: str
    rows: int


class FileState(TypedDict):
    bytes: int
    xxh3: str


Files = dict[str, list[FileState]]
"""For each path, the states that it may be in: two while it is being replaced, else one."""

FindingCounts = dict[str, int | None]
"""The rows that each check flagged, or None for a check that failed."""


class BuildInfo(TypedDict):
    """What a run knows before it publishes."""

    splits: dict[str, SplitSummary]
    sample_rate: int | None
    notes: list[str]
    pipeline: dict[str, Any]
    inputs: list[ManifestRead]
    measurements: str | None
    varies_with: NotRequired[dict[str, list[str]]]
    engines: NotRequired[dict[str, dict[str, str]]]
    error_rates: NotRequired[CorpusErrorRates]
    mix: NotRequired[dict[str, Any]]


class ReportInfo(TypedDict):
    """What drawing the report adds."""

    findings: FindingCounts | None
    measurements: NotRequired[None]
    """Present where it failed, so that the next run tries again."""


class VersionInfo(BuildInfo):
    """The whole of version.json."""

    format: int
    name: str
    id: str
    findings: FindingCounts | None
    created: str
    libraries: dict[str, str]
    files: Files
    checksum: NotRequired[str]
    """Added as the file is written."""
