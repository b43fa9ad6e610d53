"""Each export beside the usual way to write its layout, and push and pull beside a copy.

A peer starts from the same decoded samples, has as many forked workers, and also waits until its files are on disk.
"""

import io
import json
import multiprocessing
import os
import random
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import prep
from jobs.inputs import Inputs
from jobs.sources import offline_datasets
from jobs.timing import PREP, Sides, benchmark, process, python
from jobs.utterances import save_records
from prep.export import format_class

RATE = 16000
# Small and large.
ROWS = {"flac": (60, 600), "words": (300, 5000), "few words": (100, 600), "video": (4, 40)}


@dataclass(frozen=True)
class Decoded:
    version: Path
    raw: Path
    """The same rows as a dataset of int16 samples and uint8 frames, which the peers map."""

    def wav_files(self) -> Path:
        return prep.export_version(self.version, self.raw.with_name("wav"), "lhotse").path / "cuts_train.jsonl.gz"


def decoded(kind: str, inputs: Inputs) -> Decoded:
    """`words` are segments of half a second, as in a corpus of commands."""
    folder, count = inputs.shared / f"exported-{kind}", inputs.pick(*ROWS[kind])
    if not (folder / "raw").exists():
        corpus = inputs.corpus("video" if kind == "video" else "flac")
        rows = [json.loads(line) for line in (corpus / "manifest.jsonl").read_text().splitlines()]
        if "words" in kind:
            spans = ((row, start) for row in rows for start in range(int(2 * row["duration"]) - 1))
            rows = [row | {"offset": start / 2, "duration": 0.5, "text": row["text"][:9]} for row, start in spans]
        chosen = rows[:count] if "words" in kind else random.Random(inputs.seed).sample(rows, count)
        manifest = save_records(folder / "rows.jsonl", (row | {"id": f"row-{n}"} for n, row in enumerate(chosen)))
        stages = ["load_audio", *([{"load_video": {"size": 96}}] if kind == "video" else []), "tokenize"]
        splits = {"train": {"path": str(manifest), "root": str(corpus)}}
        save_records(folder / "pipeline.yaml", [{"output": "store", "splits": splits, "stages": stages}])
    version = prep.run(folder / "pipeline.yaml", workers=inputs.workers).path
    return Decoded(version, prep.export_version(version, folder / "raw", raw=True).path / "train")


@dataclass(frozen=True)
class Share:
    """What one worker of a peer writes."""

    rows: Any
    number: int
    out: Path

    def __iter__(self) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
        table = self.rows.data.table
        fields = table.select(["id", "text", "duration", "labels"]).to_pylist()
        return zip(fields, (cell.values.to_numpy() for cell in table["audio"]), strict=True)

    def write_lines(self, suffix: str, lines: list[str]) -> None:
        (self.out / f"{self.number}.{suffix}").write_text("\n".join(lines) + "\n")


def in_workers(write: Callable[[int], object], workers: int) -> None:
    running = [multiprocessing.get_context("fork").Process(target=write, args=[number]) for number in range(workers)]
    for worker in running:
        worker.start()
    for worker in running:
        worker.join()
    if any(worker.exitcode for worker in running):
        raise RuntimeError("A worker of the peer failed.")


def by_share(write: Callable[[Share], None]) -> Callable[[Decoded, int], Callable[[Path], None]]:
    def peer(data: Decoded, workers: int) -> Callable[[Path], None]:
        rows = offline_datasets().load_from_disk(data.raw)
        shares = [rows.shard(workers, number) for number in range(workers)]
        return lambda out: in_workers(lambda number: write(Share(shares[number], number, out)), workers)

    return peer


def as_wav(samples: np.ndarray) -> bytes:
    import soundfile

    soundfile.write(file := io.BytesIO(), samples, RATE, format="WAV")
    return file.getvalue()


def as_opus(samples: np.ndarray) -> bytes:
    import soundfile

    # This level gives about 32 kbit/s.
    soundfile.write(file := io.BytesIO(), samples, RATE, "OPUS", format="OGG", compression_level=0.9)
    return file.getvalue()


def map_and_save(data: Decoded, workers: int) -> Callable[[Path], None]:
    import pyarrow as pa

    def normalise(table: pa.Table) -> pa.Table:
        waves = [cell.values.to_numpy() / np.float32(32768) for cell in table["audio"]]
        values = pa.array([(wave - wave.mean()) / np.sqrt(wave.var() + 1e-7) for wave in waves])
        return table.drop_columns("audio").append_column("input_values", values)

    def write(share: Share) -> None:
        rows, cache_file = share.rows.with_format("arrow"), f"{share.out}/cache-{share.number}.arrow"
        rows = rows.map(normalise, batched=True, batch_size=16, cache_file_name=cache_file, new_fingerprint="normal")
        rows.save_to_disk(share.out / str(share.number))
        os.unlink(cache_file)

    return by_share(write)(data, workers)


def save_to_disk(share: Share) -> None:
    share.rows.save_to_disk(share.out / str(share.number))


def to_parquet(share: Share) -> None:
    import datasets

    rows = [row | {"audio": {"bytes": as_wav(samples), "path": f"{row['id']}.wav"}} for row, samples in share]
    datasets.Dataset.from_list(rows).to_parquet(share.out / f"{share.number}.parquet", batch_size=100)


def wav_files(share: Share) -> list[dict[str, Any]]:
    import soundfile

    (share.out / str(share.number)).mkdir()
    rows = []
    for row, samples in share:
        rows.append(row | {"audio_filepath": f"{share.number}/{row['id']}.wav"})
        with open(f"{share.out}/{rows[-1]['audio_filepath']}", "wb") as file:
            # Given a name, soundfile would sync each file.
            soundfile.write(file, samples, RATE, format="WAV")
    return rows


def nemo_files(share: Share) -> None:
    share.write_lines("json", list(map(json.dumps, wav_files(share))))


def fairseq_files(share: Share) -> None:
    rows = wav_files(share)
    share.write_lines("tsv", [f"{row['audio_filepath']}\t{round(row['duration'] * RATE)}" for row in rows])
    share.write_lines("wrd", [row["text"] for row in rows])
    share.write_lines("ltr", [" ".join(row["text"].replace(" ", "|") + "|") for row in rows])


def ljspeech_files(share: Share) -> None:
    share.write_lines("csv", [f"{row['id']}|{row['text']}|{row['text']}" for row in wav_files(share)])


def nemo_tar(share: Share) -> None:
    lines = []
    with tarfile.open(share.out / f"audio_{share.number}.tar", "w") as tar:
        for row, samples in share:
            info, data = tarfile.TarInfo(f"{row['id']}.wav"), as_wav(samples)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
            lines.append(json.dumps(row | {"audio_filepath": info.name, "shard_id": share.number}))
    share.write_lines("json", lines)


def shard_writer(
    share: Share, suffix: str = "wav", encode: Callable[[np.ndarray], bytes] = as_wav, **options: Any
) -> None:
    import webdataset

    with webdataset.ShardWriter(f"{share.out}/{share.number}-%06d.tar", verbose=0, **options) as writer:
        for row, samples in share:
            writer.write({"__key__": row["id"], suffix: encode(samples), "json": row, "txt": row["text"]})


def shuffled_shards(data: Decoded, workers: int) -> Callable[[Path], None]:
    rows = offline_datasets().load_from_disk(data.raw)

    def write(out: Path, number: int) -> None:
        share = rows.shuffle(0, keep_in_memory=True).shard(workers, number, keep_in_memory=True)
        shard_writer(Share(share.flatten_indices(keep_in_memory=True), number, out))

    return lambda out: in_workers(partial(write, out), workers)


def clip_files(share: Share) -> None:
    """With the encoder's settings that `prep` uses."""
    import av

    rows = wav_files(share)
    for row, cell in zip(rows, share.rows.data.table["video"], strict=True):
        frames = cell.values.flatten().flatten().flatten().to_numpy().reshape(len(cell), -1, 96, 96)
        with av.open(f"{share.out}/{share.number}/{row['id']}.mp4", "w") as container:
            stream = container.add_stream("libx264", 25, {"crf": "0", "preset": "veryfast", "threads": "1"})
            stream.width = stream.height = 96
            for pixels in frames:
                rgb = np.ascontiguousarray(np.broadcast_to(pixels.transpose(1, 2, 0), (96, 96, 3)))
                container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
            container.mux(stream.encode())
    share.write_lines("tsv", [f"{row['id']}\t{row['text']}\t{row['labels']}" for row in rows])


def by_lhotse(write: Callable[[Any, Path], object]) -> Callable[[Decoded, int], Callable[[Path], None]]:
    """Lhotse's own pools would import torch again in each worker."""

    def peer(data: Decoded, workers: int) -> Callable[[Path], None]:
        from lhotse import CutSet

        shares = CutSet.from_file(data.wav_files()).to_eager().split(workers)
        return lambda out: in_workers(lambda number: write(shares[number], out / str(number)), workers)

    return peer


def save_audios(cuts: Any, out: Path) -> None:
    cuts.save_audios(out, progress_bar=False).to_file(out / "cuts.jsonl.gz")


def to_shar(cuts: Any, out: Path) -> None:
    out.mkdir()
    cuts.to_shar(out, {"recording": "wav"})


# By the benchmark's name: the rows, the format's options, and the peer with its name.
EXPORTS = {
    "hf": ("flac", {}, "datasets' map and save_to_disk", map_and_save),
    "hf raw": ("flac", {"raw": True}, "datasets' save_to_disk", by_share(save_to_disk)),
    "parquet": ("flac", {}, "datasets' to_parquet", by_share(to_parquet)),
    "lhotse": ("flac", {}, "Lhotse's save_audios", by_lhotse(save_audios)),
    "lhotse as Shar": ("flac", {"shar": True}, "Lhotse's to_shar", by_lhotse(to_shar)),
    "nemo": ("flac", {}, "a soundfile loop", by_share(nemo_files)),
    "nemo of short clips": ("words", {}, "a soundfile loop", by_share(nemo_files)),
    "nemo tarred": ("flac", {"tarred": True}, "a soundfile and tarfile loop", by_share(nemo_tar)),
    "fairseq": ("flac", {}, "a soundfile loop", by_share(fairseq_files)),
    "webdataset": ("flac", {}, "webdataset's ShardWriter", by_share(shard_writer)),
    "webdataset of short clips": ("words", {}, "webdataset's ShardWriter", by_share(shard_writer)),
    "webdataset in 16 shuffled shards": ("words", {"shards": 16}, "datasets' shuffle and ShardWriter", shuffled_shards),
    "webdataset as Opus": (
        "few words",
        {"audio_format": "opus"},
        "soundfile and ShardWriter",
        # A time in whole seconds spares each member an extended header, which would outweigh such short audio.
        by_share(partial(shard_writer, suffix="opus", encode=as_opus, mtime=1)),
    ),
    "ljspeech": ("flac", {}, "a soundfile loop", by_share(ljspeech_files)),
    "avhubert": ("video", {"allow_uncropped": True}, "a PyAV loop", by_share(clip_files)),
    "auto_avsr": ("video", {"allow_uncropped": True}, "a PyAV loop", by_share(clip_files)),
}


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def copy(folder: Path, out: Path) -> None:
    process("cp", "-r", folder, out)
    os.sync()


def similar_size(ours: Path, theirs: Path) -> bool:
    """Headers and manifests differ, but the samples are the same."""
    return 0.75 < bytes_in(ours) / bytes_in(theirs) < 1.1


def export(name: str, inputs: Inputs) -> Sides:
    kind, options, peer_name, peer = EXPORTS[name]
    for module in ("av", "prep.media.video.encoding", "soundfile", "webdataset"):
        import_module(module)
    data = decoded(kind, inputs)
    write = peer(data, inputs.workers)

    def ours(out: Path) -> Path:
        return prep.export_version(data.version, out, name.split()[0], workers=inputs.workers, **options).path

    def theirs(out: Path) -> Path:
        out.mkdir()
        write(out)
        os.sync()
        return out

    format_class(name.split()[0]).model_rebuild()
    floors = {"cp -r and sync": partial(copy, data.raw)} if kind == "flac" else None
    return Sides(f"{inputs.pick(*ROWS[kind]):,} rows", ours, {peer_name: theirs}, floors, similar_size)


for name in EXPORTS:
    benchmark(f"export {name}")(partial(export, name))


@benchmark("command export")
def export_command(inputs: Inputs) -> Sides:
    data = decoded("flac", inputs)
    save = "import datasets, os, sys; datasets.load_from_disk(sys.argv[1]).save_to_disk(sys.argv[2]); os.sync()"
    return Sides(
        f"{inputs.pick(*ROWS['flac']):,} rows as hf --raw",
        lambda out: process(PREP, "export", data.version, out, "--raw", "--workers", inputs.workers),
        peers={"datasets' save_to_disk": lambda out: python(save, data.raw, out)},
    )


TO_SHAR = """
import json, sys
from pathlib import Path
from lhotse import CutSet, MonoCut, Recording, SupervisionSegment

corpus, out, workers = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
cuts = []
for number, row in enumerate(map(json.loads, (corpus / "manifest.jsonl").read_text().splitlines())):
    recording = Recording.from_file(corpus / row["audio_filepath"])
    spoken = SupervisionSegment(str(number), recording.id, 0, recording.duration, text=row["text"])
    cuts.append(MonoCut(str(number), 0, recording.duration, 0, [spoken], recording=recording))
out.mkdir()
CutSet(cuts).to_shar(out, {"recording": "wav"}, shard_size=250, num_jobs=workers)
"""


@benchmark("command run flac with a Shar export")
def shar_from_sources(inputs: Inputs) -> Sides:
    corpus = inputs.corpus("flac")
    exports = [{"format": "lhotse", "shar": True, "path": "shar"}]
    pipeline = {"splits": {"train": str(corpus / "manifest.jsonl")}, "stages": ["load_audio"], "exports": exports}
    return Sides(
        f"{inputs.rows('flac'):,} rows",
        lambda out: process(PREP, "run", save_records(out / "shar.yaml", [pipeline]), "--workers", inputs.workers),
        peers={"Lhotse's to_shar": lambda out: python(TO_SHAR, corpus, out, inputs.workers)},
    )


def push(version: Path, remote: Path) -> None:
    """To a folder. object_storage.py times a bucket."""
    process(PREP, "push", version, remote)


def beside_a_copy(version: Path, ours: Callable[[Path], object]) -> Sides:
    packs = version.parents[2] / "packs"
    floor = {"cp -r and sync": partial(copy, packs)}
    return Sides(f"{bytes_in(packs) / 1e6:,.0f} MB, between folders", ours, floors=floor)


@benchmark("command push")
def push_command(inputs: Inputs) -> Sides:
    version = decoded("flac", inputs).version
    return beside_a_copy(version, partial(push, version))


@benchmark("command pull")
def pull_command(inputs: Inputs) -> Sides:
    push(version := decoded("flac", inputs).version, remote := inputs.scratch / "remote")
    pull = [PREP, "pull", remote, version.parent.name]
    return beside_a_copy(version, lambda out: process(*pull, "--store", out))
