"""What `prep train` does with `augment:`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prep.config.document import Document
from prep.core.errors import PrepError
from prep.store.uses import note_user
from prep.store.versions import Version
from prep.train.augment.augmentation import Augmentation
from prep.train.augment.held_out import evaluation_identifiers
from prep.train.augment.hooks import Hook
from prep.train.augment.recordings import Recordings, VersionRecordings, check_place, open_recordings
from prep.train.settings import TrainSettings

if TYPE_CHECKING:
    from prep.train.objectives.base import Objective

# Of the model's. A change of speed rounds the number of video frames, each of which makes two of these.
_MARGIN_FRAMES = 4


class RunAugmentation:
    """A run's augmentation. It is made before the build and opened before the model loads, to fail early."""

    def __init__(self, document: Document, settings: TrainSettings, store: Path) -> None:
        assert settings.augment is not None
        self._document, self._train, self._settings, self._store = document, settings, settings.augment, store
        self._sources: dict[str, Recordings] = {}
        for name, entry in self._settings.sources.items():
            with self._located(name):
                check_place(entry.path)
        with self._located("hook"):
            self._hooks = [f"{hook.name} {hook.digest()}" for hook in map(Hook, self._settings.hook)]

    @contextmanager
    def _located(self, name: str) -> Iterator[None]:
        try:
            yield
        except PrepError as error:
            raise self._document.error(["train", "augment", name.partition(".")[0]], str(error)) from None

    def open(self, version: Version, eval_split: str | None) -> dict[str, Any]:
        """Open the recordings, and return their part of the run's identity.

        Files count by content, so a project may move.
        """
        held_out = evaluation_identifiers(version, [eval_split] if eval_split else [])
        identity: dict[str, Any] = self._settings.model_dump(mode="json", exclude={"reverb", "noise", "music"})
        identity["hook"] = self._hooks
        for name, entry in self._settings.sources.items():
            with self._located(name):
                found = open_recordings(name, entry.path, version.sample_rate or 0, held_out, self._store)
            self._sources[name] = found
            identity[name] = entry.model_dump(mode="json", exclude={"path"}) | {"recordings": found.digest}
            if isinstance(found, VersionRecordings):
                identity[name]["version"] = found.version.id
        return identity

    def note_use(self, model: Path) -> None:
        """Record that the run in this folder reads the noise versions, so that gc keeps them."""
        for found in self._sources.values():
            if isinstance(found, VersionRecordings):
                note_user(found.version.path, model)

    def of(self, objective: "Objective") -> Augmentation:
        """Make the `Augmentation` that suits an objective's rows and limits."""
        train, is_hubert = self._train, self._train.objective == "hubert"
        rate, window = objective.ctc_frames or (None, 0.0)
        return Augmentation(
            objective.rows,
            seed=train.seed,
            max_seconds=None if objective.window or isinstance(train.batch_seconds, str) else train.batch_seconds,
            window_seconds=objective.window or train.padding.seconds,
            crop_seconds=train.hubert.max_seconds if is_hubert else None,
            ctc_frame_rate=rate,
            ctc_window=window + (_MARGIN_FRAMES / rate if rate else 0),
            frame_labels=[labels.column for labels in train.hubert.labels] if is_hubert else (),
            settings=self._settings,
            sources=self._sources,
        )
