"""The stages that work on loaded audio. Both sides read decoded samples from disk, and write their result there.

Our side is the stage as a run carries it out, cache and fsync included, without the run's reading and publishing.
"""

import json
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import prep
from jobs.inputs import Inputs
from jobs.timing import Sides, benchmark
from prep.executors import local_executor
from prep.runner.extraction.driver import extract
from prep.runner.ledger import Ledger
from prep.stages import stage_class
from prep.store.cache import Cache
from prep.store.locking import working_in
from prep.store.references import read_array
from prep.store.versions import Version

RATE = 16000
FRAMING = {"sr": RATE, "n_fft": 400, "hop_length": 160}
Work = Callable[[np.ndarray], np.ndarray]


def speech_manifest(inputs: Inputs) -> tuple[Path, list[dict]]:
    """The start of the flac corpus."""
    corpus, path = inputs.corpus("flac"), inputs.shared / "speech.jsonl"
    rows = [*map(json.loads, (corpus / "manifest.jsonl").read_text().splitlines()[: inputs.pick(30, 300)])]
    rows = [row | {"audio_filepath": str(corpus / row["audio_filepath"])} for row in rows]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path, rows


def _as_lists(arrays: list[np.ndarray]) -> pa.ListArray:
    offsets = np.cumsum([0, *(array.size for array in arrays)], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, np.concatenate([array.ravel() for array in arrays]))


def _decoded(inputs: Inputs, rows: list[dict]) -> Any:
    import datasets
    import soundfile

    datasets.disable_progress_bars()
    if not (folder := inputs.shared / "decoded speech").exists():
        samples = _as_lists([soundfile.read(row["audio_filepath"], dtype="int16")[0] for row in rows])
        datasets.Dataset(pa.table({"audio": samples}), fingerprint="decoded").save_to_disk(folder)
    return datasets.load_from_disk(folder).with_format("arrow")


def _to_int16(samples: np.ndarray) -> np.ndarray:
    return (np.clip(samples, -1, 32767 / 32768) * 32768).round().astype(np.int16)


def _sides(inputs: Inputs, stage: str, option: tuple[str, float], column: str, peers: dict[str, Work]) -> Sides:
    """`option` moves by a hair in each run, so that the cache cannot answer."""
    manifest, rows = speech_manifest(inputs)
    dataset, runs = _decoded(inputs, rows), count()

    # A pool takes longer to start than the small input takes.
    workers = inputs.workers if inputs.is_large and inputs.workers > 1 else 0
    pipeline, store = inputs.shared / "speech.yaml", inputs.shared / "speech store"
    pipeline.write_text(json.dumps({"splits": {"train": str(manifest)}, "stages": ["load_audio"]}))
    loaded = Version.open(prep.run(pipeline, output=store, workers=inputs.workers).path).rows("train")

    def ours(rows: pa.Table, out: Path) -> np.ndarray:
        *others, extractor = stage_class(stage)(**{option[0]: option[1] + next(runs) * 1e-9}).parts()
        ledger = Ledger(rows, ["train"], 0)
        for other in others:
            ledger.apply(stage, other.run(ledger.rows))
        with working_in(store) as scratch, closing(local_executor(workers)) as executor:
            cache = Cache(store, scratch)
            extraction = extract(stage, extractor, ledger.rows, cache, executor, 60)
        assert extraction.computed == len(rows)
        ledger.apply(stage, extraction.outcome)
        ledger.apply(stage, extractor.conclude(ledger.rows))
        return read_array(ledger.rows[column][-1].as_py(), cache.packs)

    def theirs(work: Work, out: Path) -> Any:
        def batch(rows: pa.Table) -> pa.Table:
            samples = (row.values.to_numpy() / np.float32(32768) for row in rows["audio"])
            return pa.table({column: _as_lists([*map(work, samples)])})

        out.mkdir()
        files = {"cache_file_name": str(out / "mapped.arrow"), "new_fingerprint": "mapped"}
        return dataset.map(
            batch, batched=True, batch_size=16, remove_columns="audio", num_proc=workers or None, **files
        )

    def agree(last: np.ndarray, theirs: Any) -> bool:
        """Kaldi's features are other numbers of the same shape, but for a frame."""
        return len(theirs) == len(rows) and abs(len(theirs[-1][column][0]) - last.size) <= last[0].size

    ours(loaded[:1], inputs.scratch)
    for work in peers.values():
        work(np.random.default_rng(0).uniform(-0.1, 0.1, RATE).astype(np.float32))
    sides = {f"datasets, {name}": partial(theirs, work) for name, work in peers.items()}
    return Sides(f"{len(rows):,} rows", partial(ours, loaded), sides, agree=agree)


@benchmark("stage trim_silence")
def trim_silence(inputs: Inputs) -> Sides:
    import librosa

    def trim(samples: np.ndarray) -> np.ndarray:
        start, stop = librosa.effects.trim(samples, top_db=40, frame_length=512, hop_length=128)[1]
        return _to_int16(samples[max(start - RATE // 10, 0) : stop + RATE // 10])

    return _sides(inputs, "trim_silence", ("top_db", 40), "audio", {"librosa": trim})


@benchmark("stage normalize_loudness")
def normalize_loudness(inputs: Inputs) -> Sides:
    import pyloudnorm

    meter = pyloudnorm.Meter(RATE)

    def normalize(samples: np.ndarray) -> np.ndarray:
        return _to_int16(samples * np.float32(10 ** ((-23 - meter.integrated_loudness(samples)) / 20)))

    return _sides(inputs, "normalize_loudness", ("lufs", -23), "audio", {"pyloudnorm": normalize})


def _kaldi_fbank(samples: np.ndarray) -> np.ndarray:
    import kaldi_native_fbank as kaldi

    options = kaldi.FbankOptions()
    options.frame_opts.dither, options.frame_opts.snip_edges, options.mel_opts.num_bins = 0, False, 80
    online = kaldi.OnlineFbank(options)
    online.accept_waveform(RATE, samples)
    online.input_finished()
    return np.stack([online.get_frame(frame) for frame in range(online.num_frames_ready)])


@benchmark("stage log_mel")
def log_mel(inputs: Inputs) -> Sides:
    import lhotse
    import librosa

    peers = {
        "librosa": lambda y: librosa.power_to_db(librosa.feature.melspectrogram(y=y, n_mels=80, **FRAMING)).T,
        "Lhotse": partial(lhotse.Fbank().extract, sampling_rate=RATE),
        "kaldi-native-fbank": _kaldi_fbank,
    }
    return _sides(inputs, "log_mel", ("top_db", 80), "log_mel", peers)


@benchmark("stage mfcc")
def mfcc(inputs: Inputs) -> Sides:
    import lhotse
    import librosa

    peers = {
        "librosa": lambda samples: librosa.feature.mfcc(y=samples, n_mfcc=13, n_mels=40, **FRAMING).T,
        "Lhotse": partial(lhotse.Mfcc(lhotse.MfccConfig(num_filters=40)).extract, sampling_rate=RATE),
    }
    return _sides(inputs, "mfcc", ("top_db", 80), "mfcc", peers)
