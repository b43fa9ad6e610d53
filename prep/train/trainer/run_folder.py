"""A run's folder: its record, its lock, its checkpoints and where to resume."""

import io
import json
import logging
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from prep.core.errors import PrepError
from prep.core.redaction import without_secret_options
from prep.guard.listing import files_in, foreign_file, list_files
from prep.guard.places import check_place, free_name
from prep.guard.readers import check_unread, reader_of
from prep.io.locks import locked
from prep.io.outputs import TRAINING_RECORD, is_litter, is_training_run
from prep.store.disk import replace_bytes, sync
from prep.text.tokenizers.base import json_file
from prep.train.data.batch_sizes import BatchSizes

RECORD = TRAINING_RECORD
TENSORBOARD = "tensorboard"
BATCH_LOG = "batches-{}.jsonl"
_BLOCKS = "stream-blocks.npy"
_BATCH_SIZES = "batch-sizes.json"
_log = logging.getLogger(__name__)
_COMPLETE_MARKER = "complete"
_UNFINISHED = re.compile("[0-9a-f]{32}")
# What the end of a run writes.
_SAVED = re.compile(
    r"(\w+_)?config\.json|model.*\.safetensors.*|training_args\.bin|eval-.*\.jsonl|audio_visual\.json|"
    r"adapter|tokenizer(\.\w+)?|vocab\.\w+|merges\.txt|(special_tokens_map|added_tokens|normalizer|prep)\.json"
)


def check_output(folder: Path, stores: Collection[Path] = ()) -> None:
    """Raise unless the folder is new, empty or a run's."""
    check_place(folder, stores)
    if not folder.exists() or is_training_run(folder):
        return
    if not folder.is_dir():
        raise PrepError(f"{folder} is a file, and a run needs a folder. Name another `output`.")
    if any(not (is_litter(path.name) or _UNFINISHED.fullmatch(path.name)) for path in folder.iterdir()):
        damaged = f", or its {RECORD} is damaged" if (folder / RECORD).exists() else ""
        raise PrepError(f"{folder} has files that `prep train` did not write{damaged}. Name another `output`.")


class RunFolder:
    """A run's output folder. `identity` is all that decides the weights, and two identities never share a folder."""

    def __init__(self, folder: Path, identity: Mapping[str, Any], restart: bool) -> None:
        self.folder, self.identity, self._restart = folder, json.loads(json.dumps(identity)), restart
        self._record: dict[str, Any] = {}
        check_output(folder)
        if is_training_run(folder):
            self._record = without_secret_options(json.loads((folder / RECORD).read_bytes()))
        self._has_work = "result" in self._record or any(folder.glob("checkpoint-*")) or any(folder.glob("ipu/run/*"))
        before = {name: self._record.get(name) for name in identity}
        changes = list(_differences(before, without_secret_options(self.identity)))
        if changes and self._has_work and not restart:
            raise PrepError(
                f"{folder} holds another run: {'; '.join(changes[:3])}. "
                "Name another `output`, or pass --restart to move that run aside."
            )
        if restart and self._has_work:
            self._check_unread()

    def _check_unread(self, staying: Collection[Path] = ()) -> None:
        """Raise if a version was built from the model or its tokenizer."""
        written = min(path.lstat().st_mtime for path in self.folder.iterdir())
        check_unread(self.folder, role="a stage's input", written=written, staying=staying)

    @property
    def result(self) -> dict[str, Any] | None:
        """The recorded result, if this run has finished and its weights are still there."""
        is_there = any(self.folder.glob("model*.safetensors"))
        return self._record.get("result") if is_there and not self._restart else None

    def last_checkpoint(self) -> Path | None:
        """Return the latest complete checkpoint."""
        return None if self._restart else next(reversed(_complete_checkpoints(self.folder)), None)

    @contextmanager
    def claimed(self) -> Iterator[list[str]]:
        """Take the folder for this run. Yields notes."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(self.folder.with_name(f".{self.folder.name}.lock"), wait=False))
            except BlockingIOError:
                raise PrepError(f"Another `prep train` is writing to {self.folder}.") from None
            notes = []
            if self._restart and self._has_work:
                aside = self.folder.rename(free_name(self.folder))
                notes.append(f"The earlier run is now in {aside}.")
            self.folder.mkdir(exist_ok=True)
            notes += self._move_old_files_aside()
            self._write(self.identity)
            self._truncate_logs(self.last_checkpoint())
            yield notes

    def _move_old_files_aside(self) -> list[str]:
        """Move aside what the run would write over. Someone may have put it there, or edited it."""
        done = steps_in(self.last_checkpoint())

        def is_in_the_way(path: Path) -> bool:
            # The trainer saves its state last, so a checkpoint that has one is no half-written one of this run.
            is_later = re.fullmatch("checkpoint-[0-9]+", path.name) and steps_in(path) > done
            return bool(_SAVED.fullmatch(path.name) or (is_later and (path / "trainer_state.json").exists()))

        if not (found := sorted(filter(is_in_the_way, self.folder.iterdir()))):
            return []
        self._check_unread(staying=set(self.folder.iterdir()) - set(found))
        (spare := free_name(self.folder / "files")).mkdir()
        for path in found:
            path.rename(spare / path.name)
        return [f"The run will write {found[0].name}, so {len(found)} earlier file(s) are now in {spare}."]

    def save_blocks(self, blocks: np.ndarray | None) -> None:
        """Keep what a streamed run shuffles by. It then resumes exactly after a repack, or on a pulled copy."""
        if blocks is None:
            (self.folder / _BLOCKS).unlink(missing_ok=True)
        else:
            np.save(saved := io.BytesIO(), blocks)
            replace_bytes(self.folder / _BLOCKS, saved.getvalue(), self.folder)

    def saved_blocks(self) -> np.ndarray | None:
        """Load what `save_blocks` kept. None for a run that started on disk."""
        try:
            return np.load(self.folder / _BLOCKS)
        except FileNotFoundError:
            return None
        except (ValueError, EOFError):
            raise PrepError(f"{self.folder / _BLOCKS} is damaged, so the run cannot go on. Pass --restart.") from None

    def save_batch_sizes(self, sizes: BatchSizes | None) -> None:
        """Keep what `batch_seconds: auto` found, because another search could give other batches."""
        if sizes is None:
            (self.folder / _BATCH_SIZES).unlink(missing_ok=True)
        else:
            replace_bytes(self.folder / _BATCH_SIZES, json_file(sizes.model_dump()), self.folder)

    def saved_batch_sizes(self) -> BatchSizes:
        path = self.folder / _BATCH_SIZES
        try:
            return BatchSizes.model_validate_json(path.read_bytes())
        except (FileNotFoundError, ValueError):
            raise PrepError(f"{path} is missing or damaged, so the run cannot go on. Pass --restart.") from None

    def finish(self, result: Mapping[str, Any]) -> None:
        for path in filter(Path.is_file, self.folder.iterdir()):
            sync(path)
        self._write({**self.identity, "result": result})

    def _write(self, record: Mapping[str, Any]) -> None:
        replace_bytes(self.folder / RECORD, json_file(record), self.folder)

    def _truncate_logs(self, checkpoint: Path | None) -> None:
        """Drop the logs of steps after the checkpoint, which will be taken again."""
        step = steps_in(checkpoint)
        if not step:
            for path in (self.folder / TENSORBOARD).glob("events.out.tfevents.*"):
                path.unlink()
        for path in self.folder.glob(BATCH_LOG.format("*")):
            if not path.stem.partition("-")[2].isdecimal():
                continue
            kept = []
            with suppress(ValueError):
                for line in path.read_bytes().splitlines(keepends=True):
                    kept += [line] if json.loads(line)["step"] <= step else []
            replace_bytes(path, b"".join(kept), self.folder)


def steps_in(checkpoint: Path | None) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-")) if checkpoint else 0


def commit_checkpoint(checkpoint: Path, keep: int) -> None:
    """Mark a checkpoint as whole once it is all on disk, and only then delete the oldest."""
    for path in checkpoint.rglob("*"):
        sync(path)
    replace_bytes(checkpoint / _COMPLETE_MARKER, b"".join(list_files(checkpoint, {}, [_COMPLETE_MARKER])), checkpoint)
    sync(checkpoint)
    surplus = _complete_checkpoints(checkpoint.parent)[:-keep]
    for old in surplus:
        if not (cause := _reason_to_keep(old)):
            (old / _COMPLETE_MARKER).unlink()
            shutil.rmtree(old)
        elif old == surplus[-1]:
            _log.warning("Note: %s is kept, because %s.", old, cause)


def _reason_to_keep(checkpoint: Path) -> str | None:
    """Say why an old checkpoint must not be deleted, if a version uses it or someone changed it."""
    marker = (checkpoint / _COMPLETE_MARKER).stat()
    # Media in it would have been added, which keeps it anyway.
    if reader := reader_of(checkpoint, written=marker.st_mtime, media=False):
        return f"{reader.label} was built from it"
    if marker.st_size:
        foreign = foreign_file(checkpoint / _COMPLETE_MARKER)
        changed = foreign and foreign[0]
    else:  # A marker with no listing leaves only the times to go by.
        files = (checkpoint / name for name in files_in(checkpoint) if not is_litter(name))
        changed = next((path for path in files if path.lstat().st_mtime_ns > marker.st_mtime_ns), None)
    return f"{changed.name} was added to it or edited" if changed else None


def _complete_checkpoints(folder: Path) -> list[Path]:
    markers = folder.glob(f"checkpoint-*/{_COMPLETE_MARKER}")
    return sorted((path.parent for path in markers if path.parent.name.partition("-")[2].isdecimal()), key=steps_in)


def _differences(before: Any, now: Any, name: str = "") -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for key in {**before, **now}:
            yield from _differences(before.get(key), now.get(key), f"{name}.{key}".lstrip("."))
    elif before != now:
        yield f"{name} was {before} and is now {now}"
