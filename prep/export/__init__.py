"""Self-contained copies of a version, in the layouts that other toolkits read.

To add a format, write `formats/NAME.py` with a subclass of `base.Format`, and list it in `FORMATS`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prep.export.base import Format

# Each format's class, in the module of the format's name.
FORMATS = {
    "hf": "Hf",
    "parquet": "Parquet",
    "lhotse": "Lhotse",
    "nemo": "Nemo",
    "fairseq": "Fairseq",
    "webdataset": "Webdataset",
    "avhubert": "Avhubert",
    "auto_avsr": "AutoAvsr",
}


def format_class(name: str) -> type["Format"]:
    return getattr(import_module(f"{__name__}.formats.{name}"), FORMATS[name])
