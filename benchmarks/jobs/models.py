"""The commands and stages that run a model. It is a tiny one, so that what is timed is the work around it."""

import json
import math
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import prep
from jobs.feeding import first_rows, write_pipeline
from jobs.inputs import Inputs
from jobs.timing import PREP, Sides, benchmark, process, python

TEXT = ["clean_text", "load_audio", "tokenize"]
BATCH_ROWS, BATCH_SECONDS = 4, 60

# Transformers' example of CTC, cut down, on rows that are already prepared.
TRAINER = """
import sys, datasets, transformers as t
data, start, out, rows = sys.argv[1:]
processor = t.AutoProcessor.from_pretrained(start)
def collate(rows):
    batch = processor.pad([{"input_values": row["input_values"]} for row in rows], return_tensors="pt")
    labels = processor.pad(labels=[{"input_ids": row["labels"]} for row in rows], return_tensors="pt")
    return {**batch, "labels": labels.input_ids.masked_fill(labels.attention_mask.ne(1), -100)}
model = t.AutoModelForCTC.from_pretrained(start)
model.freeze_feature_encoder()
arguments = t.TrainingArguments(
    out, num_train_epochs=1, per_device_train_batch_size=int(rows), use_cpu=True, report_to="tensorboard",
    train_sampling_strategy="group_by_length", length_column_name="input_length", remove_unused_columns=False,
)
data = datasets.load_from_disk(data)["train"].with_format("numpy")
trainer = t.Trainer(model, arguments, train_dataset=data, data_collator=collate, processing_class=processor)
trainer.train()
trainer.save_model()
"""
SCORER = """
import json, sys, jiwer, soundfile, torch, transformers as t
model, processor = t.AutoModelForCTC.from_pretrained(sys.argv[2]), t.AutoProcessor.from_pretrained(sys.argv[2])
references, hypotheses = [], []
for row in map(json.loads, open(sys.argv[1])):
    samples, rate = soundfile.read(row["audio_filepath"], dtype="float32")
    with torch.inference_mode():
        logits = model(**processor(samples, sampling_rate=rate, return_tensors="pt")).logits
    references.append(row["text"].lower())
    hypotheses.append(processor.decode(logits[0].argmax(-1)))
cer = jiwer.cer(*(["".join(text.split()) for text in side] for side in (references, hypotheses)))
print(json.dumps({"wer": jiwer.wer(references, hypotheses), "cer": cer}))
"""


def tiny_model(inputs: Inputs, manifest: Path) -> tuple[Path, Path]:
    """A version of the manifest, and a random CTC model with its vocabulary."""
    import transformers
    from train import TINY

    version = prep.run(write_pipeline(inputs.scratch / "text.yaml", manifest, TEXT), workers=inputs.workers).path
    tokenizer = transformers.AutoTokenizer.from_pretrained(version / "tokenizer")
    transformers.set_seed(inputs.seed)
    transformers.logging.disable_progress_bar()
    config = transformers.Wav2Vec2Config(**TINY, vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id)
    model, extractor = (
        transformers.Wav2Vec2ForCTC(config),
        transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True),
    )
    # It must not say "unknown", which each side spells in its own way.
    model.lm_head.bias.data[tokenizer.unk_token_id] = -100
    for part in (model, transformers.Wav2Vec2Processor(extractor, tokenizer)):
        part.save_pretrained(inputs.scratch / "model")
    return version, inputs.scratch / "model"


@benchmark("command train")
def train(inputs: Inputs) -> Sides:
    manifest = first_rows(inputs, "flac", count := inputs.pick(8, 80))
    version, model = tiny_model(inputs, manifest)
    prep.export_version(version, inputs.scratch / "exported", format="hf")
    settings = {"model": str(model), "epochs": 1, "batch_seconds": BATCH_SECONDS, "device": "cpu"}
    pipeline = write_pipeline(inputs.scratch / "text.yaml", manifest, TEXT, train=settings)
    return Sides(
        f"{count} rows, one epoch",
        lambda out: process(PREP, "train", pipeline, f"--set=train.output={out}"),
        {"Transformers' Trainer": lambda out: python(TRAINER, inputs.scratch / "exported", model, out, BATCH_ROWS)},
    )


@benchmark("command eval")
def evaluate(inputs: Inputs) -> Sides:
    manifest = first_rows(inputs, "flac", count := inputs.pick(12, 120))
    version, model = tiny_model(inputs, manifest)
    return Sides(
        f"{count} rows",
        lambda out: json.loads(process(PREP, "eval", version, "--model", model, "--device=cpu", "--json")),
        {"a Transformers loop and jiwer": lambda out: json.loads(python(SCORER, manifest, model))},
        agree=lambda ours, theirs: all(math.isclose(ours[name], theirs[name], rel_tol=0.01) for name in theirs),
    )


@benchmark("command transcribe")
def transcribe_files(inputs: Inputs) -> Sides:
    manifest = first_rows(inputs, "flac", count := inputs.pick(4, 40))
    files = [json.loads(line)["audio_filepath"] for line in manifest.read_text().splitlines()]
    model = tiny_model(inputs, manifest)[1]
    return Sides(
        f"{count} files",
        lambda out: process(PREP, "transcribe", *files, "--model", model),
        {"a Transformers loop, with no cutting": lambda out: python(SCORER, manifest, model)},
    )


def column_from(inputs: Inputs, manifest: Path, stage: dict, column: str, out: Path) -> list:
    """From the source files, as the peers start."""
    from prep.store.versions import Version

    pipeline = write_pipeline(inputs.scratch / "stage.yaml", manifest, ["load_audio", stage])
    return Version.open(prep.run(pipeline, output=out, workers=inputs.workers).path).rows("train")[column].to_pylist()


def kaldi_features(line: str) -> np.ndarray:
    import kaldi_native_fbank as kaldi
    import soundfile
    from scipy.ndimage import correlate1d

    options = kaldi.MfccOptions()
    options.use_energy, options.frame_opts.dither = False, 0
    mfcc = kaldi.OnlineMfcc(options)
    mfcc.accept_waveform(16000, soundfile.read(json.loads(line)["audio_filepath"], dtype="float32")[0].tolist())
    parts = [np.stack([mfcc.get_frame(frame) for frame in range(mfcc.num_frames_ready)])]
    for _ in range(2):
        parts.append(correlate1d(parts[-1], np.arange(-2, 3) / 10, axis=0, mode="nearest"))
    return np.hstack(parts)


@benchmark("stage kmeans_units")
def kmeans_units(inputs: Inputs) -> Sides:
    """The peer is fairseq's recipe, with no features written to disk and with as few frames and starts as ours."""
    from sklearn.cluster import MiniBatchKMeans

    manifest = first_rows(inputs, "flac", count := inputs.pick(25, 250))
    kaldi_features(manifest.read_text().splitlines()[0])

    def recipe(out: Path) -> list:
        with ProcessPoolExecutor(inputs.workers) as pool:
            features = list(pool.map(kaldi_features, manifest.read_text().splitlines(), chunksize=4))
        sample = np.concatenate([frames[np.linspace(0, len(frames) - 1, 200, dtype=int)] for frames in features])
        options = {"batch_size": 10_000, "max_no_improvement": 100, "reassignment_ratio": 0, "compute_labels": False}
        kmeans = MiniBatchKMeans(100, n_init=3, random_state=0, **options).fit(sample)
        return list(map(kmeans.predict, features))

    return Sides(
        f"{count} rows",
        partial(column_from, inputs, manifest, {"kmeans_units": {}}, "units"),
        {"Kaldi's MFCCs and scikit-learn": recipe},
        agree=lambda ours, theirs: list(map(len, ours)) == list(map(len, theirs)),
    )


def pipeline_hypotheses(model: Path, lines: list[str]) -> list[tuple[str, float, float]]:
    import jiwer
    import soundfile
    import transformers

    recognise, found = transformers.pipeline("automatic-speech-recognition", str(model), device="cpu"), []
    for row in map(json.loads, lines):
        hypothesis = recognise(soundfile.read(row["audio_filepath"], dtype="float32")[0])["text"]
        found.append(
            (hypothesis, jiwer.wer(row["text"].lower(), hypothesis), jiwer.cer(row["text"].lower(), hypothesis))
        )
    return found


@benchmark("stage transcribe")
def transcribe(inputs: Inputs) -> Sides:
    manifest = first_rows(inputs, "flac", count := inputs.pick(12, 120))
    model, lines = tiny_model(inputs, manifest)[1], manifest.read_text().splitlines()
    pipeline_hypotheses(model, lines[:1])

    def pipelines(out: Path) -> list:
        with ProcessPoolExecutor(inputs.workers) as pool:
            shares = [share.tolist() for share in np.array_split(lines, inputs.workers)]
            return [
                hypothesis
                for share in pool.map(partial(pipeline_hypotheses, model), shares)
                for hypothesis, *_ in share
            ]

    return Sides(
        f"{count} rows",
        partial(column_from, inputs, manifest, {"transcribe": {"model": str(model)}}, "hypothesis"),
        {"Transformers' pipeline and jiwer": pipelines},
        agree=lambda ours, theirs: [text.split() for text in ours] == [text.split() for text in theirs],
    )
