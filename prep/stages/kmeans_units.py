"""The `kmeans_units` stage."""

import io
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from pydantic import Field, PrivateAttr, field_validator, model_validator

from prep.core import columns, spill
from prep.core.errors import PrepError
from prep.core.extractors import Extracted, FittedExtractor, Resources, RowExtractor, Variation
from prep.core.settings import PipelinePath
from prep.core.steps import Outcome
from prep.models.batching import BatchSize, model_resources
from prep.models.kaldi_mfcc import kaldi_mfcc, mfcc_hop
from prep.models.layer_features import LayerEncoder
from prep.models.pretrained import ModelName, check_unchanged, model_digest, model_folder, need_train_extra
from prep.stages.common.tables import check_new_column
from prep.text.tokenizers.base import json_file
from prep.text.tokenizers.vocabulary import read_json

UNITS_FOLDER = "units"
"""In a version. COLUMN.json has the `rate` and the number of `clusters`, and COLUMN.npy the centroids."""
# A little of many rows covers more voices than the whole of a few.
_FRAMES_PER_ROW = 200
_SHORTEST_SAMPLED = 0.1  # seconds


class FrameSample(RowExtractor):
    """Evenly spaced frames of a row's features."""

    version: ClassVar[int] = 2

    folder: Path | None = None
    digest: str = ""
    layer: int = 0
    device: str = "cpu"
    batch_size: int | None = None

    _encoder: LayerEncoder = PrivateAttr()

    @property
    def resources(self) -> Resources:  # type: ignore[override]
        return model_resources(self.device, self.batch_size)

    def inputs(self) -> Sequence[str]:
        return (columns.AUDIO, columns.SAMPLE_RATE)

    def payload_column(self) -> str:
        return "frames"

    def cached_settings(self) -> dict[str, Any]:
        # Rows that ran alone are exact, so they are kept apart from those that did not.
        batched = {"batched": True} if self.resources.batch_rows > 1 else {}
        return self.model_dump(mode="json", exclude={"folder", "batch_size"}) | batched

    def setup(self) -> None:
        if self.folder is not None:
            self._encoder = LayerEncoder(self.folder, self.layer, self.device)
            check_unchanged(self.folder, self.digest)

    def all_frames(self, batch: Sequence[Mapping[str, Any]]) -> list[np.ndarray]:
        # `load_audio` gives every row one rate.
        waveforms, (rate,) = [row[columns.AUDIO] for row in batch], {row[columns.SAMPLE_RATE] for row in batch}
        if self.folder is None:
            return [kaldi_mfcc(samples, rate) for samples in waveforms]
        return self._encoder.encode(waveforms, rate)

    def extract_batch(self, batch: Sequence[Mapping[str, Any]]) -> list[Extracted]:
        return [
            Extracted(frames[np.linspace(0, len(frames) - 1, min(len(frames), _FRAMES_PER_ROW), dtype=int)])
            for frames in self.all_frames(batch)
        ]


class KmeansUnits(FittedExtractor):
    """Label each frame of audio with its nearest k-means centroid, as targets for HuBERT."""

    version: ClassVar[int] = 2
    needs_final_input: ClassVar[bool] = True

    column: str = Field("units", description="Where the labels go, as a list of numbers from 0.")
    clusters: int = Field(100, ge=2, le=65536, description="How many different units there are.")
    model: ModelName | None = Field(None, description="A HuBERT or wav2vec2 model. By default MFCCs are clustered.")
    layer: int = Field(6, ge=1, description="The model's transformer layer, from 1.")
    device: Literal["cpu", "cuda"] = Field("cpu", description="With `cuda`, one process runs on each GPU.")
    batch_size: BatchSize = None
    fit_rows: int = Field(2000, ge=1, description="The most training rows to fit on.")
    seed: int = Field(0, ge=0, lt=2**32, description="For the first centroids and the batches of the fit.")
    centroids: PipelinePath | None = Field(None, description="A .npy file of frozen centroids, in place of fitting.")

    _learnt: bytes | None = PrivateAttr(None)
    _ready: FrameSample = PrivateAttr()

    @field_validator("column")
    @classmethod
    def _is_free(cls, column: str) -> str:
        return check_new_column(column, "units")

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        if not self.model and (stray := self.model_fields_set & {"layer", "device", "batch_size"}):
            raise ValueError(f"`{min(stray)}` needs a `model`")
        if self.centroids and (stray := self.model_fields_set & {"clusters", "fit_rows", "seed"}):
            raise ValueError(f"`{min(stray)}` applies to centroids that are fitted, and `centroids` gives frozen ones")
        return self

    @property
    def measurements(self) -> Mapping[str, pa.DataType]:  # type: ignore[override]
        return {self.column: pa.list_(pa.int32())}

    @property
    def resources(self) -> Resources:  # type: ignore[override]
        return model_resources(self.device, self.batch_size)

    @property
    def varies_with(self) -> Sequence[Variation]:  # type: ignore[override]
        return ("batch",) if self.resources.batch_rows > 1 else ()

    def inputs(self) -> Sequence[str]:
        return (columns.AUDIO, columns.SAMPLE_RATE)

    def reads(self) -> Sequence[str]:
        # Aligning audio to video changes its length, and with that the duration.
        return (*self.inputs(), columns.DURATION)

    def check(self, rows: pa.Table) -> None:
        width = self._model_config()["hidden_size"] if self.model else kaldi_mfcc(np.zeros(0), 16000).shape[1]
        if self.centroids:
            if (found := self._centroids().shape[1]) != width:
                raise PrepError(f"The centroids in {self.centroids} have {found} features, and these frames {width}.")
        elif pc.any(rows[columns.TRAINING]).as_py():
            need_train_extra("kmeans_units", "sklearn")
        else:
            raise PrepError(
                "kmeans_units has no training rows to fit on. Give it frozen `centroids`, such as "
                f"{UNITS_FOLDER}/{self.column}.npy of the version that the model was trained on."
            )

    def cached_settings(self) -> dict[str, Any]:
        features = self.features().cached_settings()
        if self._learnt is None and self.centroids is None:
            return features | {"clusters": self.clusters, "seed": self.seed}
        return features | {"centroids": xxhash.xxh3_128_hexdigest(_as_npy(self._centroids()))}

    def sample(self, training: pa.Table) -> pa.Table | None:
        if self.centroids:
            return None
        positions = np.flatnonzero(training[columns.DURATION].to_numpy() >= _SHORTEST_SAMPLED)
        # By content, so that neither the order of the manifest nor the rows' names matter.
        order = pc.sort_indices(pc.struct_field(training[columns.AUDIO], "hash").take(positions)).to_numpy()
        if not len(order):
            raise PrepError(f"kmeans_units has no training row of {_SHORTEST_SAMPLED} s or more to fit on.")
        ascending, places = np.unique(positions[order[: self.fit_rows]], return_inverse=True)
        return spill.taken(training, ascending).take(places)

    def features(self) -> FrameSample:
        return self._features

    @cached_property
    def _features(self) -> FrameSample:
        if not self.model:
            return FrameSample()
        need_train_extra("kmeans_units with a model", "torch", "transformers")
        folder = model_folder(self.model)
        digest = model_digest(folder)
        return FrameSample(
            folder=folder, digest=digest, layer=self.layer, device=self.device, batch_size=self.batch_size
        )

    def fit(self, payloads: Sequence[np.ndarray]) -> bytes:
        from sklearn.cluster import MiniBatchKMeans
        from threadpoolctl import threadpool_limits

        frames = np.concatenate(payloads)
        if len(frames) < self.clusters:
            raise PrepError(
                f"kmeans_units cannot fit {self.clusters} clusters to {len(frames):,} frames. "
                "Lower `clusters`, or raise `fit_rows`."
            )
        batch = {"batch_size": 10_000, "max_no_improvement": 100, "reassignment_ratio": 0, "compute_labels": False}
        # The order of a sum depends on the number of threads.
        with threadpool_limits(1):
            kmeans = MiniBatchKMeans(self.clusters, n_init=3, random_state=self.seed, **batch).fit(frames)
        return _as_npy(kmeans.cluster_centers_)

    def fitted(self, learnt: bytes) -> Self:
        copy = self.model_copy()
        copy._learnt = learnt
        return copy

    def setup(self) -> None:
        self._ready = self.features().worker_copy()

    def extract_batch(self, batch: Sequence[Mapping[str, Any]]) -> list[Extracted]:
        centroids = self._centroids().astype(np.float64)
        norms = np.square(centroids).sum(axis=1)
        distances = (norms - 2 * frames @ centroids.T for frames in self._ready.all_frames(batch))
        return [Extracted(None, {self.column: row.argmin(axis=1).astype(np.int32)}) for row in distances]

    def conclude(self, rows: pa.Table) -> Outcome:
        rate, centroids = rows[columns.SAMPLE_RATE][0].as_py(), self._centroids()
        hop = math.prod(self._model_config()["conv_stride"]) if self.model else mfcc_hop(rate)
        about = {"rate": rate / hop, "clusters": len(centroids)}
        place = f"{UNITS_FOLDER}/{self.column}"
        return Outcome(files={f"{place}.json": json_file(about), f"{place}.npy": _as_npy(centroids)})

    def _model_config(self) -> dict[str, Any]:
        folder = self.features().folder
        assert folder is not None
        config = read_json(folder / "config.json", optional=True)
        if "conv_stride" not in config or "squeeze_factor" in config:
            raise PrepError(f"kmeans_units takes a model such as HuBERT, wav2vec2 or WavLM, and {self.model} is not.")
        if self.layer > config["num_hidden_layers"]:
            raise PrepError(f"`layer` is {self.layer}, and {self.model} has {config['num_hidden_layers']} layers.")
        return config

    def _centroids(self) -> np.ndarray:
        try:
            if self._learnt is None and self.centroids:
                self._learnt = self.centroids.read_bytes()
            centroids = np.lib.format.read_array(io.BytesIO(self._learnt or b""))
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or "it is not an array of numbers saved by numpy.save"
            raise PrepError(f"Cannot read the centroids {self.centroids}: {cause}.") from None
        if centroids.ndim != 2 or len(centroids) < 2 or centroids.dtype.kind != "f" or not np.isfinite(centroids).all():
            raise PrepError(f"{self.centroids} must hold finite floats shaped (clusters, features).")
        return centroids


def _as_npy(centroids: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, np.ascontiguousarray(centroids, np.float32))
    return file.getvalue()
