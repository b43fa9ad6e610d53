"""`score_quality` against the package of DNSMOS's makers. Both sides are whole commands on the same files."""

import json
import statistics
from pathlib import Path

import prep
from jobs.audio_stages import speech_manifest
from jobs.inputs import Inputs
from jobs.timing import PREP, Sides, benchmark, process, python

SPEECHMOS = """
import sys
from speechmos import dnsmos
print([float(dnsmos.run(path, 16000)["ovrl_mos"]) for path in sys.argv[1:]])
"""


@benchmark("stage score_quality")
def score_quality(inputs: Inputs) -> Sides:
    rows = speech_manifest(inputs)[1][: inputs.pick(3, 12)]
    manifest, pipeline = inputs.scratch / "quality.jsonl", inputs.scratch / "quality.yaml"
    manifest.write_text("".join(json.dumps(row) + "\n" for row in rows))
    pipeline.write_text(json.dumps({"splits": {"train": str(manifest)}, "stages": ["load_audio", "score_quality"]}))

    def ours(out: Path) -> Path:
        process(PREP, "run", pipeline, "--output", out, "--workers", inputs.workers)
        return out

    def theirs(out: Path) -> list[float]:
        return json.loads(python(SPEECHMOS, *(row["audio_filepath"] for row in rows)))

    def agree(store: Path, expected: list[float]) -> bool:
        """Past 17 s the makers' code skips some windows."""
        scores = prep.load(pipeline, store=store)["train"]["mos"]
        return statistics.median(abs(one - other) for one, other in zip(scores, expected, strict=True)) < 0.01

    return Sides(f"{len(rows):,} rows", ours, {"speechmos": theirs}, agree=agree)
