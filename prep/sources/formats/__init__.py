"""One module per format. To add one, write a module with `recognises` and `read`, and name it in `FORMATS`."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

if TYPE_CHECKING:
    from prep.sources.probe import Probe
    from prep.sources.records import Records
    from prep.sources.spec import Source

# In the order in which they are asked: those that go by a name first, the most general last.
FORMATS = (
    "hub",
    "arrow",
    "nemo_tarred",
    "shar",
    "webdataset",
    "input_cfg",
    "kaldi",
    "librispeech",
    "common_voice",
    "ljspeech",
    "audiofolder",
    "lhotse",
    "speechbrain",
    "fairseq",
    "auto_avsr",
    "folder",
    "table",
)
SYNONYMS = {
    **dict.fromkeys(["csv", "tsv", "jsonl", "nemo"], "table"),
    **dict.fromkeys(["parquet", "hf"], "arrow"),
    "lhotse_shar": "shar",
    "av_hubert": "fairseq",
    "commonvoice": "common_voice",
}


class Format(Protocol):
    """A format whose paths can hold several splits also has `splits(probe)`, which gives their names."""

    def recognises(self, probe: "Probe") -> bool: ...

    def read(self, path: Path, source: "Source") -> Iterator["Records"]: ...


def load_format(name: str) -> Format:
    return cast(Format, import_module(f"{__name__}.{name}"))


def recognise(probe: "Probe", among: Sequence[str] = FORMATS) -> str | None:
    return next((name for name in among if load_format(name).recognises(probe)), None)
