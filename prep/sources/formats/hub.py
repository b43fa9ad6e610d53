"""A dataset on the Hugging Face Hub. `datasets` fetches it into its cache, where it is read in place."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prep.core.errors import PrepError
from prep.io.paths import AnyPath
from prep.sources.discovery.probe import Probe
from prep.sources.records import Records
from prep.sources.spec import HUB, Source
from prep.sources.split_names import choose_split


def recognises(probe: Probe) -> bool:
    """A name is no path: a source tells it by its form."""
    return False


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # `datasets` lets the errors of its network and file libraries through as they are.
        raise PrepError(
            f"'{name}' is not a path here, and cannot be loaded from the Hugging Face Hub: {error}"
        ) from None


def split_names(source: Source) -> list[str]:
    import datasets

    name = source.path.removeprefix(HUB)
    with _explained(name):
        return datasets.get_dataset_split_names(name, source.subset, revision=source.revision)


def read(path: AnyPath, source: Source) -> Iterator[Records]:
    import datasets

    from prep.sources.tabular.embedded import read_columnar

    name = source.path.removeprefix(HUB)
    split = source.split or choose_split({split: split for split in split_names(source)}, None, name)
    with _explained(name):
        dataset = datasets.load_dataset(name, source.subset, split=split, revision=source.revision)
    for file in dataset.cache_files:
        yield read_columnar(Path(file["filename"]), source)
