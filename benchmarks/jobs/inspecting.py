"""`prep buckets`, `prep report`, and the error rates behind `prep eval` and `transcribe`."""

import json
import sys
from pathlib import Path

import numpy as np
from recordings import pieces_model

from jobs import nemo_way
from jobs.audio_stages import speech_manifest
from jobs.inputs import Inputs
from jobs.timing import PREP, Sides, benchmark, process, python
from jobs.transcripts import sentences, write_manifest
from prep.text.error_rates import Errors, character_errors, word_errors

READ_INDEX = """
import sys, pyarrow
print(len(pyarrow.ipc.open_stream(sys.argv[1]).read_all()))
"""
# Far fewer checks than ours, but the nearest that a toolkit has.
VALIDATE = """
import json, sys
from concurrent.futures import ProcessPoolExecutor
from lhotse import CutSet, Recording, SupervisionSegment, validate

def checked(row):
    cut = Recording.from_file(row["audio_filepath"]).to_cut()
    cut.supervisions.append(SupervisionSegment(cut.id, cut.recording_id, 0, row["duration"], text=row["text"]))
    validate(cut, read_data=True)
    return cut

with ProcessPoolExecutor(int(sys.argv[2])) as pool:
    CutSet(list(pool.map(checked, map(json.loads, open(sys.argv[1])), chunksize=10))).describe()
"""


@benchmark("command buckets")
def buckets(inputs: Inputs) -> Sides:
    texts = sentences(inputs.data, "upper case", inputs.pick(5_000, 100_000), inputs.seed)
    manifest = write_manifest(inputs.scratch / "manifest.jsonl", texts, inputs.seed)
    model = pieces_model(inputs.data, inputs.scratch)
    return Sides(
        f"{len(texts):,} rows",
        lambda out: process(PREP, "buckets", manifest, "-s", 2, "-t", model, "--json"),
        peers={"NeMo's loop over Lhotse cuts": lambda out: process(sys.executable, nemo_way.__file__, manifest, model)},
        agree=lambda ours, theirs: json.loads(ours)["compared"]["nemo"]["bins"] == len(json.loads(theirs)),
    )


@benchmark("command report on a version")
def report_version(inputs: Inputs) -> Sides:
    version = inputs.version("flac")
    index = next((version.path / "splits/train").glob("*.arrow"))
    return Sides(
        f"{version.splits['train']['kept']:,} rows",
        lambda out: process(PREP, "report", version.path),
        floors={"reading its index": lambda out: python(READ_INDEX, index)},
    )


@benchmark("command report on a manifest")
def report_manifest(inputs: Inputs) -> Sides:
    manifest, rows = speech_manifest(inputs)

    def ours(out: Path) -> str:
        return process(PREP, "report", manifest, "--html", out, "--workers", inputs.workers)

    peers = {"Lhotse's validate and describe": lambda out: python(VALIDATE, manifest, inputs.workers)}
    return Sides(f"{len(rows):,} rows", ours, peers)


@benchmark("function error_rates")
def error_rates(inputs: Inputs) -> Sides:
    """WER and CER, where a tenth of the words are lost and a tenth are cut short."""
    import jiwer

    references = sentences(inputs.data, "upper case", inputs.pick(1_000, 20_000), inputs.seed)
    draw = np.random.default_rng(inputs.seed).random
    hypotheses = [
        " ".join(word[draw() < 0.1 :] or word for word in text.split() if draw() > 0.1) for text in references
    ]

    def ours(out: Path) -> list[float]:
        return [sum(map(errors, references, hypotheses), Errors()).rate for errors in (word_errors, character_errors)]

    def theirs(out: Path) -> list[float]:
        unspaced = ([text.replace(" ", "") for text in texts] for texts in (references, hypotheses))
        return [jiwer.wer(references, hypotheses), jiwer.cer(*unspaced)]

    return Sides(f"{len(references):,} rows", ours, {"jiwer": theirs}, agree=np.allclose)
