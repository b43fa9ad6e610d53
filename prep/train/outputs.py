"""A run's folder: whose it is, where to resume, and what came of it."""

import fcntl
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from prep.errors import PrepError
from prep.store.disk import locked, replace_bytes, sync
from prep.text.tokenizers.base import json_file

RECORD = "training.json"
TENSORBOARD = "tensorboard"
BATCH_LOG = "batches-{}.jsonl"
_SEAL = "complete"
_AT_ONCE = fcntl.LOCK_EX | fcntl.LOCK_NB


class Output:
    """`identity` is everything that decides the weights. A folder is never shared between two identities."""

    def __init__(self, folder: Path, identity: Mapping[str, Any], restart: bool) -> None:
        self.folder, self.identity, self._restart = folder, json.loads(json.dumps(identity)), restart
        self._record: dict[str, Any] = {}
        try:
            self._record = json.loads((folder / RECORD).read_bytes())
        except FileNotFoundError:
            if folder.exists() and any(folder.iterdir()):
                raise PrepError(f"{folder} has files that `prep train` did not write. Name another `output`.") from None
        except ValueError:
            raise PrepError(f"{folder / RECORD} is damaged. Name another `output`, or move that folder.") from None
        self._has_work = "result" in self._record or any(folder.glob("checkpoint-*")) or any(folder.glob("ipu/run/*"))
        changes = list(_differences({name: self._record.get(name) for name in identity}, self.identity))
        if changes and self._has_work and not restart:
            raise PrepError(
                f"{folder} holds another run: {'; '.join(changes[:3])}. "
                "Name another `output`, or pass --restart to move that run aside."
            )

    @property
    def result(self) -> dict[str, Any] | None:
        """That of the same run, if it has finished and its weights are still there."""
        is_there = any(self.folder.glob("model*.safetensors"))
        return self._record.get("result") if is_there and not self._restart else None

    def last_checkpoint(self) -> Path | None:
        """The last that was written whole."""
        return None if self._restart else next(reversed(_sealed(self.folder)), None)

    @contextmanager
    def claimed(self) -> Iterator[list[str]]:
        """Take the folder for this run. Yields notes."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(self.folder.with_name(f".{self.folder.name}.lock"), _AT_ONCE))
            except BlockingIOError:
                raise PrepError(f"Another `prep train` is writing to {self.folder}.") from None
            notes = []
            if self._restart and self._has_work:
                names = (self.folder.with_name(f"{self.folder.name}.old{number}") for number in count(1))
                aside = self.folder.rename(next(name for name in names if not name.exists()))
                notes.append(f"The earlier run is now in {aside}.")
            self.folder.mkdir(exist_ok=True)
            self._write(self.identity)
            self._forget_after(self.last_checkpoint())
            yield notes

    def finish(self, result: Mapping[str, Any]) -> None:
        for path in filter(Path.is_file, self.folder.iterdir()):
            sync(path)
        self._write({**self.identity, "result": result})

    def _write(self, record: Mapping[str, Any]) -> None:
        replace_bytes(self.folder / RECORD, json_file(record), self.folder)

    def _forget_after(self, checkpoint: Path | None) -> None:
        """Steps after the checkpoint will be taken again."""
        step = steps_in(checkpoint)
        if not step:
            shutil.rmtree(self.folder / TENSORBOARD, ignore_errors=True)
        for path in self.folder.glob(BATCH_LOG.format("*")):
            kept = []
            with suppress(ValueError):
                for line in path.read_bytes().splitlines(keepends=True):
                    kept += [line] if json.loads(line)["step"] <= step else []
            replace_bytes(path, b"".join(kept), self.folder)


def steps_in(checkpoint: Path | None) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-")) if checkpoint else 0


def seal(checkpoint: Path, keep: int) -> None:
    """Mark a checkpoint as whole once it is all on disk, and only then delete the oldest."""
    for path in checkpoint.rglob("*"):
        sync(path)
    (checkpoint / _SEAL).touch()
    sync(checkpoint)
    for old in _sealed(checkpoint.parent)[:-keep]:
        (old / _SEAL).unlink()
        shutil.rmtree(old)


def _sealed(folder: Path) -> list[Path]:
    marks = folder.glob(f"checkpoint-*/{_SEAL}")
    return sorted((mark.parent for mark in marks if mark.parent.name.partition("-")[2].isdecimal()), key=steps_in)


def _differences(before: Any, now: Any, name: str = "") -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for key in {**before, **now}:
            yield from _differences(before.get(key), now.get(key), f"{name}.{key}".lstrip("."))
    elif before != now:
        yield f"{name} was {before} and is now {now}"
