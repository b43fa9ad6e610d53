"""A repository's files, on the Hub or in a folder that it was downloaded to."""

import json
import logging
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from prep.core.addresses import without_secrets
from prep.core.errors import PrepError
from prep.core.progress import progress_bar
from prep.io.hub import without_progress_bars
from prep.io.outputs import is_output_folder
from prep.io.paths import AnyPath, absolute, as_path, folder_prefix, walk
from prep.io.remote.client import concurrently
from prep.sources.spec import HUB, Source

_log = logging.getLogger(__name__)
_THREADS = 8
_QUIET_FILES, _QUIET_BYTES = 20, 16 << 20
_TIMEOUT_SECONDS = 15
_TRUE = ("1", "ON", "YES", "TRUE")
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


class Unreachable(PrepError):
    """The Hub gave no answer, which says nothing of the repository."""


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which then takes the place of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        yield Path(scratch, path.name)
        os.replace(Path(scratch, path.name), path)


def write_cached(path: Path, value: Any) -> None:
    """Write JSON to a cache, unless that is shared and read-only."""
    with suppress(OSError), written_whole(path) as file:
        file.write_text(json.dumps(value))


def read_cached(path: Path) -> Any:
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())


class Repository:
    """A repository that was downloaded to a folder, perhaps in part."""

    def __init__(self, folder: AnyPath) -> None:
        self.name, self.folder = str(folder), folder
        self.inner = ""
        """The folder, file or glob within it that the source names."""

    @cached_property
    def files(self) -> dict[str, int]:
        """By their paths from the top. The sizes are of files that may have to be fetched."""
        names = []
        for folder, folders, files in walk(self.folder):
            folders[:] = [name for name in folders if name[0] != "." and not is_output_folder(as_path(folder) / name)]
            start = folder_prefix(folder, self.folder)
            names += [start + name for name in files]
        return dict.fromkeys(sorted(names), 0)

    def fetch(self, names: Iterable[str]) -> None:
        """Have these files lie in `folder`."""

    def first_rows(self, name: str, rows: int) -> AnyPath:
        """A file with at least so many of the first rows of this one, or with all."""
        self.fetch([name])
        return self.folder / name


class HubRepository(Repository):
    """A repository on the Hub, at one commit. Files go to the Hub's cache, and listings to its folder of assets."""

    def __init__(self, name: str, revision: str | None) -> None:
        from huggingface_hub import HfApi, constants

        self.name, self.revision, self.inner = name, revision or "main", ""
        self.api = HfApi(library_name="prep")
        own = f"datasets--{name.replace('/', '--')}"
        self._cache = Path(constants.HF_HUB_CACHE, own).expanduser().absolute()
        self._assets = Path(constants.HF_ASSETS_CACHE, "prep", own).expanduser().absolute()
        self.commit = self.revision if re.fullmatch("[0-9a-f]{40}", self.revision) else self._resolve()
        self.folder = self._cache / "snapshots" / self.commit

    @contextmanager
    def _request(self, what: str) -> Iterator[None]:
        """Wrap a call to the Hub, so that any failure becomes a message. `what` is the thing to fetch."""
        from huggingface_hub import constants, errors

        try:
            if constants.HF_HUB_OFFLINE or os.environ.get("HF_DATASETS_OFFLINE", "").upper() in _TRUE:
                raise errors.OfflineModeIsEnabled("HF_HUB_OFFLINE or HF_DATASETS_OFFLINE is set")
            with without_progress_bars():
                yield
        except PrepError:
            raise
        except Exception as raised:  # those of the HTTP client share no base with the Hub's own
            error = (raised.__cause__ if isinstance(raised, FileNotFoundError) else None) or raised
            raise self._explain(error, what) from None

    def _explain(self, error: BaseException, what: str) -> PrepError:
        from huggingface_hub import errors, get_token

        status, token = getattr(getattr(error, "response", None), "status_code", None), get_token()
        cause = without_secrets(" ".join(str(error).split()))
        cause = (cause.replace(token, "***") if token else cause)[:300].rstrip(".")
        if isinstance(error, errors.GatedRepoError):
            return PrepError(
                f"The Hub dataset {self.name} is gated. Accept its terms on its page, "
                f"{without_secrets(self.api.endpoint)}/datasets/{self.name}, and with that account {_LOG_IN}."
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return PrepError(f"The Hub dataset {self.name} has no branch, tag or commit '{self.revision}'.")
        if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
            advice = "use the token of an account that may read it" if token else _LOG_IN
            return PrepError(
                f"'{self.name}' is not a path here, and the Hugging Face Hub shows no such dataset. "
                f"Check the name. If it is private, {advice}."
            )
        if status in (401, 403):
            return PrepError(f"The Hub refused access to {self.name}: {cause}. To renew it, {_LOG_IN}.")
        if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError | TimeoutError):
            return PrepError(
                f"{self.name} cannot be kept in {self._cache.parent}: {error.strerror}. HF_HOME moves that cache."
            )
        return Unreachable(
            f"The Hub dataset {self.name}: {what} is not in the cache, and cannot be fetched: {cause}. "
            "What was fetched is kept, so run again once the Hub can be reached."
        )

    def _resolve(self) -> str:
        """The commit that the revision names, or offline the one that it last named."""
        cached = self._assets / "refs" / self.revision.encode().hex()
        try:
            with self._request("it is no path here,"):
                info = self.api.dataset_info(
                    self.name, revision=self.revision, expand=["sha"], timeout=_TIMEOUT_SECONDS
                )
        except Unreachable:
            hubs = self._cache / "refs" / self.revision
            if not (commit := read_cached(cached) or (hubs.is_file() and hubs.read_text().strip())):
                raise
            _log.info("The Hub is not reached, so %s is read as it was cached, at commit %s.", self.name, commit)
            return commit
        if read_cached(cached) != info.sha:
            write_cached(cached, info.sha)
        return str(info.sha)

    @cached_property
    def files(self) -> dict[str, int]:
        cached = self._assets / self.commit / "files.json"
        if (files := read_cached(cached)) is None:
            files = {entry.path: entry.size for entry in self._tree() if hasattr(entry, "size")}
            write_cached(cached, files)
        return files

    def _tree(self) -> list[Any]:
        import huggingface_hub

        options: dict[str, Any] = {"repo_type": "dataset", "revision": self.commit}
        # Recent versions of `hf download` keep the list. A snapshot alone does not show whether it is whole.
        with suppress(Exception):
            return list(huggingface_hub.get_cached_repo_tree(self.name, **options))
        with self._request("the list of its files"):
            return list(self.api.list_repo_tree(self.name, recursive=True, **options))

    def _download(self, name: str) -> None:
        self.api.hf_hub_download(self.name, name, repo_type="dataset", revision=self.commit)
        for head in self._heads(name).values():
            head.unlink(missing_ok=True)

    def fetch(self, names: Iterable[str]) -> None:
        if not (missing := [name for name in dict.fromkeys(names) if not os.path.exists(f"{self.folder}/{name}")]):
            return
        what = missing[0] if len(missing) == 1 else f"{missing[0]}, with {len(missing) - 1:,} more,"
        is_long = len(missing) > _QUIET_FILES or sum(self.files[name] for name in missing) > _QUIET_BYTES
        progress = progress_bar("download", len(missing), "files") if is_long else nullcontext(int)
        with self._request(what), progress as advance:
            for _ in concurrently(self._download, missing, _THREADS):
                advance(1)

    def _heads(self, name: str) -> dict[int, Path]:
        """The copies of a file's first rows that previews made, by their number of rows."""
        folders = (self._assets / self.commit).glob("first-*")
        return {int(each.name.removeprefix("first-")): each / name for each in folders if (each / name).exists()}

    def first_rows(self, name: str, rows: int) -> AnyPath:
        from huggingface_hub import HfFileSystem

        from prep.sources.hub.heads import head_writer

        if (self.folder / name).exists() or not (write_head := head_writer(name, self.files[name])):
            return super().first_rows(name, rows)
        if enough := [head for count, head in sorted(self._heads(name).items()) if count >= rows]:
            return enough[0]
        head = self._assets / self.commit / f"first-{rows}" / name
        with self._request(name), suppress(EOFError), written_whole(head) as file:
            filesystem = HfFileSystem(skip_instance_cache=True)
            with filesystem.open(f"datasets/{self.name}@{self.commit}/{name}", "rb", cache_type="none") as stream:
                write_head(stream, file, rows)
        return head if head.exists() else super().first_rows(name, rows)


def open_repository(source: Source) -> Repository:
    if not source.path.startswith(HUB):
        return Repository(as_path(source.path))
    # As in `load_dataset`, a folder of that name comes first.
    if os.path.isdir(written := source.path.removeprefix(HUB)):
        return Repository(absolute(written))
    if not (parts := re.fullmatch(r"([^/@]+(?:/[^/@]+)?)(?:@(refs/\w+/\w+|[^/]+))?(?:/(.*))?", written)):
        raise PrepError(f"{source.path} names no dataset. Write {HUB}OWNER/NAME.")
    repository = HubRepository(parts[1], source.revision or (parts[2] and parts[2].replace("%2F", "/")))
    repository.inner = (parts[3] or "").strip("/")
    return repository


def at_commit(source: Source, commits: dict[tuple[str, str], str]) -> Source:
    """The source with a commit for its revision. Sources that share `commits` see one state of a repository."""
    key = ("/".join(source.path.removeprefix(HUB).split("/")[:2]), source.revision or "main")
    if key not in commits and isinstance(repository := open_repository(source), HubRepository):
        commits[key] = repository.commit
    return source.model_copy(update={"revision": commits[key]}) if key in commits else source
