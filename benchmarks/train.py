"""The trainer's figures. Each part prints what it measured.

    python benchmarks/train.py wer DATA       prep eval beside a plain Transformers loop, on LibriSpeech
    python benchmarks/train.py extend DATA    wav2vec2-base-960h extended to Devanagari and fine-tuned on Hindi
    python benchmarks/train.py ctc|video|hubert DATA     whether a tiny model of each objective learns

DATA is the folder of real recordings that the tests read. For a GPU, see train_cuda.py.
"""

import argparse
import json
import tempfile
from pathlib import Path

import prep
from prep.train import evaluate, train

MODEL = "facebook/wav2vec2-base-960h"
TINY = {
    "conv_dim": [32, 64],
    "conv_kernel": [160, 8],
    "conv_stride": [80, 4],
    "feat_extract_norm": "layer",
    "do_stable_layer_norm": True,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 4,
    "initializer_range": 0.1,
    "layerdrop": 0.0,
}
DROPOUTS = ("hidden", "activation", "attention", "final")
TEXT = ["clean_text", "load_audio", "tokenize"]


def write_pipeline(folder: Path, splits: object, stages: list, name: str = "bench", **train: object) -> Path:
    splits = splits if isinstance(splits, dict) else {"train": splits}
    pipeline = {"name": name, "splits": splits, "stages": stages, "train": train}
    (folder / f"{name}.yaml").write_text(json.dumps(pipeline, default=str))
    return folder / f"{name}.yaml"


def wer(options: argparse.Namespace, folder: Path) -> None:
    import jiwer
    import soundfile
    import torch
    from transformers import AutoModelForCTC, AutoProcessor

    corpus = options.data / "LibriSpeech"
    version = prep.run(write_pipeline(folder, {"test": corpus}, ["clean_text", "load_audio"]), workers=1)
    ours = evaluate(version, MODEL, batch_seconds=options.batch_seconds)
    print(f"prep eval: {ours.summary}", flush=True)

    model, processor = AutoModelForCTC.from_pretrained(MODEL), AutoProcessor.from_pretrained(MODEL)
    references, hypotheses = [], []
    for transcripts in sorted(corpus.rglob("*.trans.txt")):
        for name, text in (line.split(" ", 1) for line in transcripts.read_text().splitlines()):
            samples, rate = soundfile.read(transcripts.with_name(f"{name}.flac"), dtype="float32")
            with torch.no_grad():
                logits = model(**processor(samples, sampling_rate=rate, return_tensors="pt")).logits
            references.append(text)
            hypotheses.append(processor.decode(logits[0].argmax(-1)))
    print(f"plain loop: {len(references)} rows, WER {jiwer.wer(references, hypotheses):.6f}")


def extend(options: argparse.Namespace, folder: Path) -> None:
    import torch
    from transformers import AutoFeatureExtractor, AutoModelForCTC

    from prep.models.pretrained import model_folder
    from prep.text.tokenizers import load_tokenizer
    from prep.train import CtcCollator
    from prep.train.networks.configs import make_config
    from prep.train.networks.ctc import start_ctc_model

    stages = [
        {"clean_text": {"case": "upper"}},
        "load_audio",
        {"tokenize": {"vocab": MODEL, "extend": ["U+0900-U+097F", "corpus"]}},
        {"filter_length": {"ctc_frame_rate": 50, "max_seconds": 6}},
    ]
    settings = {"model": MODEL, "steps": options.steps or 16, "batch_seconds": 6, "log_every": 4, "eval_split": None}
    splits = {
        "train": options.data / "commonvoice/hi/validated.tsv",
        "test": {"from": "train", "share": 0.1, "by": "id"},
    }
    pipeline = write_pipeline(folder, splits, stages, **settings)
    version, start = prep.run(pipeline, workers=1), model_folder(MODEL)
    grown, _ = start_ctc_model(start, make_config(start, {}, "ctc"), load_tokenizer(version.path / "tokenizer"))
    collate = CtcCollator(AutoFeatureExtractor.from_pretrained(MODEL))
    held_out = [collate([row]) for row in prep.load(version)["test"]]

    def mean_loss(model: torch.nn.Module) -> float:
        return sum(model.eval()(**batch).loss.item() for batch in held_out) / len(held_out)

    with torch.no_grad():
        models = (AutoModelForCTC.from_pretrained(MODEL), grown)
        old, new = (model.eval()(held_out[0]["input_values"]).logits for model in models)
        before = mean_loss(grown)
    gap = (new[..., : old.shape[-1]] - old).abs().max()
    print(f"{old.shape[-1]} tokens became {new.shape[-1]}; the old ones' logits moved by at most {gap:g}")
    tuned = train(pipeline, workers=1)
    with torch.no_grad():
        after = mean_loss(AutoModelForCTC.from_pretrained(tuned.path))
    print(f"Loss on {len(held_out)} held-out rows: {before:.2f}, and {after:.2f} after {tuned.steps} steps")


def ctc(options: argparse.Namespace, folder: Path) -> None:
    stages = [*TEXT, {"filter_length": {"max_seconds": 5}}]
    config = TINY | {"mask_time_prob": 0.0} | {f"{name}_dropout": 0.0 for name in DROPOUTS}
    settings = {"steps": options.steps or 400, "batch_seconds": 10, "learning_rate": 5e-3, "eval_split": "train"}
    pipeline = write_pipeline(folder, options.data / "LibriSpeech", stages, config=config, log_every=100, **settings)
    print(train(pipeline, workers=1))


def video(options: argparse.Namespace, folder: Path) -> None:
    stages = ["clean_text", {"load_video": {"size": 24, "mouth": "auto"}}, "tokenize"]
    model = {"modality": "video", "blocks": [1, 1, 1, 1], "width": 8, "hidden": 128, "kernel": 15}
    model |= {"crop": 24, "flip": 0}
    settings = {"steps": options.steps or 400, "batch_seconds": 9, "learning_rate": 4e-3, "eval_split": "train"}
    manifest = options.data / "grid/manifest.jsonl"
    pipeline = write_pipeline(
        folder, manifest, stages, objective="audio_visual", video=model, log_every=100, **settings
    )
    print(train(pipeline, workers=1))


def hubert(options: argparse.Namespace, folder: Path) -> None:
    splits = {"train": options.data / "LibriSpeech", "test": {"from": "train", "share": 0.2, "by": options.by}}
    settings = {"steps": options.steps or 400, "batch_seconds": 12, "learning_rate": 3e-3, "log_every": 100}
    config = TINY | {"num_conv_pos_embeddings": 32}
    stages, objective = ["load_audio", "kmeans_units"], {"objective": "hubert", "hubert": {"max_seconds": 3}}
    print(train(write_pipeline(folder, splits, stages, config=config, **objective, **settings), workers=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for part in (wer, extend, ctc, video, hubert):
        command = commands.add_parser(part.__name__)
        command.set_defaults(part=part)
        command.add_argument("data", type=lambda path: Path(path).absolute())
        command.add_argument("--work", type=Path, help="Keep what is built in this folder, and use it again.")
        command.add_argument("--steps", type=int)
    commands.choices["wer"].add_argument("--batch-seconds", type=float, default=32)
    commands.choices["hubert"].add_argument("--by", default="id", help="`speaker` holds out whole speakers.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = (options.work or Path(folder)).absolute()
        work.mkdir(exist_ok=True)
        options.part(options, work)


if __name__ == "__main__":
    main()
