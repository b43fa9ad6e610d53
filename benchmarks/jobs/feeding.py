"""From a version to a model's batches: `prep.load`, the sampler, the collators and the loader."""

import json
import os
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from recordings import texts_and_durations

import prep
from jobs.inputs import Inputs
from jobs.timing import Side, Sides, benchmark

ROWS = {"flac": (80, 800), "mp3": (80, 600), "video": (20, 200)}
BATCH_SECONDS = 200
VIDEO_SIZE, CROP = 96, 88

warnings.filterwarnings("ignore", "You are using DynamicBucketingSampler with an eagerly read CutSet")


def first_rows(inputs: Inputs, kind: str, count: int) -> Path:
    """A manifest of the start of a corpus, with absolute paths."""
    path = inputs.shared / f"first-{count}-{kind}.jsonl"
    if not path.exists():
        corpus = inputs.corpus(kind)
        rows = map(json.loads, (corpus / "manifest.jsonl").read_text().splitlines()[:count])
        whole = ({name: str(corpus / v) if "filepath" in name else v for name, v in row.items()} for row in rows)
        path.write_text("\n".join(map(json.dumps, whole)))
    return path


def write_pipeline(path: Path, manifest: Path, stages: list, **more: object) -> Path:
    path.write_text(json.dumps({"output": "store", "splits": {"train": str(manifest)}, "stages": stages, **more}))
    return path


def version(inputs: Inputs, kind: str = "flac", dtype: str = "int16") -> Path:
    video = [{"load_video": {"size": VIDEO_SIZE}}] if kind == "video" else []
    stages = ["clean_text", {"load_audio": {"dtype": dtype}}, *video, "tokenize", "estimate_buckets"]
    manifest = first_rows(inputs, kind, inputs.pick(*ROWS[kind]))
    pipeline = write_pipeline(inputs.shared / f"feeding-{kind}-{dtype}.yaml", manifest, stages)
    return prep.run(pipeline, workers=inputs.workers).path


def saved(inputs: Inputs, kind: str, form: str) -> Path:
    """The version's rows as a `datasets` folder, with media as `bytes`, as `floats`, or as the `recipe` has it."""
    import datasets

    from prep.train import Rows

    def convert(row: dict) -> dict:
        if form == "recipe":
            return {"input_values": normalised(row["audio"]), "labels": row["labels"]}
        if form == "floats":
            return row
        media = {name: row[name].tobytes() for name in ("audio", "video") if name in row}
        return row | media

    folder = inputs.shared / f"feeding-{kind}-{form}"
    if not folder.exists():
        datasets.disable_progress_bars()
        rows = Rows(version(inputs, kind), "train", stored=form == "bytes")
        parts = [
            datasets.Dataset.from_list([convert(rows[at]) for at in range(start, min(start + 100, len(rows)))])
            for start in range(0, len(rows), 100)
        ]
        datasets.DatasetDict(train=datasets.concatenate_datasets(parts)).save_to_disk(folder)
    return folder


def normalised(samples: np.ndarray) -> np.ndarray:
    return (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7)


def warmed(sides: Sides) -> Sides:
    for side in (sides.ours, *(sides.peers or {}).values(), *(sides.floors or {}).values()):
        side(Path())
    return sides


def are_close(ours: Any, theirs: Any) -> bool:
    return np.shape(ours) == np.shape(theirs) and np.allclose(ours, theirs, rtol=1e-3, atol=1e-3)


@benchmark("load open")
def opening(inputs: Inputs) -> Sides:
    import datasets

    ours, theirs = version(inputs), saved(inputs, "flac", "bytes")
    peers = {"datasets": lambda out: len(datasets.load_from_disk(theirs)["train"])}
    amount = f"{inputs.pick(*ROWS['flac']):,} rows"
    return warmed(Sides(amount, lambda out: len(prep.load(ours)["train"]), peers, agree=int.__eq__))


def from_bytes(batch: dict[str, list]) -> dict[str, list]:
    batch["audio"] = [np.multiply(np.frombuffer(data, "<i2"), np.float32(1 / 32768)) for data in batch["audio"]]
    if "video" in batch:
        batch["video"] = [
            np.frombuffer(data, np.uint8).reshape(-1, 1, VIDEO_SIZE, VIDEO_SIZE) for data in batch["video"]
        ]
    return batch


def at_random(split: Any, column: str, seed: int) -> Iterable[np.ndarray]:
    return (split[row][column] for row in np.random.default_rng(seed).permutation(len(split)).tolist())


def in_slices(split: Any, column: str, seed: int) -> Iterable[np.ndarray]:
    return (values for start in range(0, len(split), 16) for values in split[start : start + 16][column])


def in_order(split: Any, column: str, seed: int) -> Iterable[np.ndarray]:
    return (row[column] for row in split)


def in_a_data_loader(split: Any, column: str, seed: int) -> Iterable[np.ndarray]:
    from torch.utils.data import DataLoader

    shuffled = split.shuffle(seed, keep_in_memory=True)
    return (row[column] for rows in DataLoader(shuffled, 16, collate_fn=list) for row in rows)


def reading(kind: str, walk: Callable[[Any, str, int], Iterable[np.ndarray]], inputs: Inputs) -> Sides:
    """One pass over a split that has just been opened. `datasets` is faster on a second, with its pages mapped."""
    import datasets

    def side(opened: Callable[[], Any]) -> Side:
        # One value from each cache line, since a row that is only mapped has not been read.
        return lambda out: [
            values.reshape(-1)[:: 64 // values.itemsize].max()
            for values in walk(opened()["train"], column, inputs.seed)
        ]

    def bare(out: Path) -> None:
        for reference in references:
            with open(f"{folder}/../../../packs/{reference['pack']}", "rb", buffering=0) as file:
                data = os.pread(file.fileno(), reference["size"], reference["offset"])
            xxhash.xxh3_128_digest(data)
            if reference["encoding"] == "pcm16":
                from_bytes({"audio": [data]})

    column, folder, raw = "video" if kind == "video" else "audio", version(inputs, kind), saved(inputs, kind, "bytes")
    peers = {"datasets, bytes": side(lambda: datasets.load_from_disk(raw).with_transform(from_bytes))}
    # Frames as nested lists, or widened to int64 by this format, are no rival.
    if kind == "flac":
        floats = saved(inputs, kind, "floats")
        peers["datasets, NumPy format"] = side(lambda: datasets.load_from_disk(floats).with_format("numpy"))
    table = prep.load(folder)["train"].data
    references = [reference for name in {"audio", column} for reference in table[name].to_pylist()]
    ours, floors = side(lambda: prep.load(folder)), {"reading and checksums": bare}
    return warmed(Sides(f"{len(table):,} rows", ours, peers, floors, list.__eq__))


for kind, media in (("flac", "audio"), ("video", "video")):
    for walk in (at_random, in_slices, in_order, in_a_data_loader):
        benchmark(f"load {media} {walk.__name__.replace('_', ' ')}")(partial(reading, kind, walk))


@benchmark("sampler epoch")
def sampling(inputs: Inputs) -> Sides:
    from lhotse import CutSet, MonoCut
    from lhotse.dataset import DynamicBucketingSampler

    from prep.train import BucketBatchSampler

    random, count = np.random.default_rng(inputs.seed), inputs.pick(5_000, 50_000)
    seconds = random.choice(texts_and_durations(inputs.data)[1], count) * random.uniform(0.9, 1.1, count)
    cuts = CutSet([MonoCut(str(row), 0, length, 0) for row, length in enumerate(seconds.tolist())])

    def lhotse(out: Path) -> list[int]:
        sampler = DynamicBucketingSampler(cuts, max_duration=BATCH_SECONDS, num_buckets=30, shuffle=True)
        return [len(batch) for batch in sampler]

    def ours(out: Path) -> list[int]:
        return [len(batch) for batch in BucketBatchSampler(seconds, budget=BATCH_SECONDS, bins=30)]

    return warmed(Sides(f"{count:,} rows", ours, {"Lhotse": lhotse}, agree=lambda a, b: sum(a) == sum(b)))


def usual_collator(folder: Path) -> Callable[[list[dict]], dict]:
    """`DataCollatorCTCWithPadding` of Transformers' examples, for rows that are already normalised."""
    from transformers import AutoTokenizer, Wav2Vec2FeatureExtractor

    extractor, tokenizer = Wav2Vec2FeatureExtractor(), AutoTokenizer.from_pretrained(folder / "tokenizer")

    def collate(rows: list[dict]) -> dict:
        values = [{"input_values": row["input_values"]} for row in rows]
        batch = extractor.pad(values, return_attention_mask=True, return_tensors="pt")
        labels = tokenizer.pad([{"input_ids": row["labels"]} for row in rows], return_tensors="pt")
        return {**batch, "labels": labels.input_ids.masked_fill(labels.attention_mask.ne(1), -100)}

    return collate


def batches_in_memory(folder: Path) -> list[list[dict]]:
    from prep.train import BucketBatchSampler, Rows

    rows, sampler = Rows(folder, "train"), BucketBatchSampler.from_version(folder, "train", batch_seconds=BATCH_SECONDS)
    return [[rows[position] for position in batch] for batch in sampler]


def collating(batches: list[list[dict]], ours: Callable, theirs: Callable, compared: Callable[[dict], Any]) -> Sides:
    """Both sides start from the float32 rows that `prep.load` gives."""

    def side(collate: Callable) -> Side:
        return lambda out: [float(compared(collate(rows))) for rows in batches]

    ours(batches[0]), theirs(batches[0])
    return Sides(f"{sum(map(len, batches)):,} rows", side(ours), {"Transformers": side(theirs)}, agree=are_close)


def with_input_values(rows: list[dict]) -> list[dict]:
    return [row | {"input_values": normalised(row["audio"])} for row in rows]


@benchmark("collator ctc")
def ctc_collator(inputs: Inputs) -> Sides:
    from transformers import Wav2Vec2FeatureExtractor

    from prep.train import CtcCollator

    pad = usual_collator(folder := version(inputs))
    return collating(
        batches_in_memory(folder),
        CtcCollator(Wav2Vec2FeatureExtractor()),
        lambda rows: pad(with_input_values(rows)),
        lambda batch: batch["input_values"][:, ::4096].sum() + batch["labels"].float().mean(),
    )


@benchmark("collator audio_visual")
def audio_visual_collator(inputs: Inputs) -> Sides:
    import torch
    from torchvision.transforms import v2
    from transformers import Wav2Vec2FeatureExtractor

    from prep.train import AudioVisualCollator

    pad = usual_collator(folder := version(inputs, "video"))
    augment = v2.Compose([v2.RandomCrop(CROP), v2.RandomHorizontalFlip()])

    def theirs(rows: list[dict]) -> dict:
        clips = [augment(torch.from_numpy(row["video"])) for row in rows]
        return {**pad(with_input_values(rows)), "video": torch.nn.utils.rnn.pad_sequence(clips, batch_first=True)}

    ours = AudioVisualCollator(Wav2Vec2FeatureExtractor(), crop=(CROP, CROP), augment=True)
    return collating(batches_in_memory(folder), ours, theirs, lambda batch: batch["video"].numel())


@benchmark("collator hubert")
def hubert_collator(inputs: Inputs) -> Sides:
    """The peer is the collator of Transformers' example of pretraining, with frame labels in place of negatives."""
    import torch
    from transformers import Wav2Vec2FeatureExtractor
    from transformers.models.hubert.modeling_hubert import _compute_mask_indices

    from prep.train import HubertCollator

    batches, extractor = batches_in_memory(version(inputs)), Wav2Vec2FeatureExtractor()
    for row in (row for rows in batches for row in rows):
        row["units"] = np.random.default_rng(inputs.seed).integers(100, size=(len(row["audio"]) - 400) // 320 + 1)

    def theirs(rows: list[dict]) -> dict:
        values = [{"input_values": row["audio"]} for row in rows]
        batch = extractor.pad(values, return_attention_mask=True, return_tensors="pt")
        labels = torch.nn.utils.rnn.pad_sequence([torch.from_numpy(row["units"]) for row in rows], True, -100)
        masked = _compute_mask_indices(labels.shape, 0.8, 10, attention_mask=labels != -100, min_masks=2)
        return {**batch, "labels": labels, "mask_time_indices": torch.from_numpy(masked)}

    ours = HubertCollator({"units": 50}, max_seconds=60, pad=True)
    return collating(batches, ours, theirs, lambda batch: batch["labels"].sum() + batch["input_values"][:, 8000].sum())


def loaders(
    inputs: Inputs, workers: int, kind: str = "flac", dtype: str = "int16"
) -> dict[str, tuple[Callable[[], Iterable], Path]]:
    """Each makes an epoch of padded audio and labels, and is opened anew for it. Beside it is the folder it reads.

    Lhotse decodes the source files, and is spared normalising and tokenizing. The recipe's dataset holds normalised
    floats, and gets the batches that our sampler chooses. Their workers are processes, and ours are threads.
    """
    import datasets
    from lhotse import CutSet, Recording, SupervisionSegment
    from lhotse.dataset import AudioSamples, DynamicBucketingSampler, K2SpeechRecognitionDataset
    from torch.utils.data import DataLoader
    from transformers import Wav2Vec2FeatureExtractor

    from prep.train import BucketBatchSampler, CtcCollator, Loader, Rows

    folder, cuts = version(inputs, kind, dtype), []
    sampler, pad = BucketBatchSampler.from_version(folder, "train", batch_seconds=BATCH_SECONDS), usual_collator(folder)
    manifest = first_rows(inputs, kind, inputs.pick(*ROWS[kind]))
    for number, row in enumerate(map(json.loads, manifest.read_text().splitlines())):
        recording = Recording.from_file(row["audio_filepath"], recording_id=str(number))
        cuts.append(cut := recording.resample(16000).to_cut())
        cut.supervisions = [SupervisionSegment(cut.id, cut.id, 0, cut.duration, text=row["text"])]

    def ours() -> Iterable:
        rows = Rows(folder, "train", ["audio", "labels"], stored=True)
        return Loader(rows, sampler, CtcCollator(Wav2Vec2FeatureExtractor()), workers)

    def lhotse() -> Iterable:
        batches = DynamicBucketingSampler(CutSet(cuts), max_duration=BATCH_SECONDS, shuffle=True)
        dataset = K2SpeechRecognitionDataset(input_strategy=AudioSamples())
        loader = DataLoader(dataset, sampler=batches, batch_size=None, num_workers=workers)
        return ({"input_values": batch["inputs"]} for batch in loader)

    def recipe() -> Iterable:
        dataset = datasets.load_from_disk(floats)["train"].with_format("numpy")
        return DataLoader(dataset, batch_sampler=list(sampler), collate_fn=pad, num_workers=workers)

    source = Path(cuts[0].recording.sources[0].source).parent
    made = {"prep": (ours, folder), "Lhotse": (lhotse, source)}
    # Decoded floats on disk are no rival of a store that is as small as its source.
    if dtype == "int16":
        made["datasets, NumPy format"] = recipe, (floats := saved(inputs, kind, "recipe"))
    return made


def rows_in_epoch(make: Callable[[], Iterable], out: Path | None = None) -> int:
    count = 0
    for batch in make():
        # Touch every page, as a copy to a GPU would.
        batch["input_values"].view(-1)[::1024].sum()
        count += len(batch["input_values"])
    return count


def loading(has_workers: bool, kind: str, dtype: str, inputs: Inputs) -> Sides:
    made = loaders(inputs, inputs.workers * has_workers, kind, dtype)
    sides: dict[str, Side] = {name: partial(rows_in_epoch, make) for name, (make, _) in made.items()}
    return Sides(f"{inputs.pick(*ROWS[kind]):,} rows", sides.pop("prep"), sides, agree=int.__eq__)


for has_workers, name in ((False, "loader with no workers"), (True, "loader with workers")):
    benchmark(name)(partial(loading, has_workers, "flac", "int16"))
    for kind in ("flac", "mp3"):
        benchmark(f"{name} from source {kind}")(partial(loading, has_workers, kind, "source"))
