"""What the report costs, and how it grows.

python benchmarks/report_cost.py measures DATA        measuring a 12 s row of LibriSpeech, beside decoding it
python benchmarks/report_cost.py rerun CORPUS         the report's part in a rerun after a text edit
python benchmarks/report_cost.py rows DATA 10000 ...  checks and page for a table with every kind of fault
python benchmarks/report_cost.py leaks DATA 3000 ...  re-encoded copies found among this many evaluation rows
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import soundfile
import soxr

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from jobs.inputs import write_pipeline
from report.planting import CODECS, CORPORA, encode, librispeech, read_corpus
from report.spoilt import spoil

import prep
from prep.checks import CHECKS
from prep.checks.base import Corpus
from prep.checks.fingerprints import find_matches
from prep.core import columns
from prep.media.audio.clipping import Clipping
from prep.media.audio.measures import measure
from prep.report.findings import examine, examine_version
from prep.report.page import draw_page
from prep.store.versions import Version

# Runs the command with a clock around all that the report adds to it, the imports that it causes included.
CLOCKED_RUN = """
import atexit, sys, time
started, spent = time.perf_counter(), []
from prep.core.arrow_start import start_arrow_without_pandas
from prep.cli import main
start_arrow_without_pandas()
from prep.runner import build
from prep.runner.plan import NoteMojibake

def clocked(owner, name):
    def call(*arguments, inner=getattr(owner, name)):
        before = time.perf_counter()
        result = inner(*arguments)
        spent.append(time.perf_counter() - before)
        return result
    setattr(owner, name, call)

clocked(build, "draw_report"), clocked(build, "measurements_digest")
clocked(NoteMojibake, "run")
atexit.register(lambda: print(sum(spent), time.perf_counter() - started))
main()
"""


def seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def measures(data: Path) -> None:
    paths = [row["audio"] for row in librispeech(data)]
    rows = [soundfile.read(path, dtype="int16")[0] for path in paths]

    def measure_all() -> None:
        for samples in rows:
            Clipping().add(samples[:, None])
            measure(samples, 16000)

    per_row = 1000 * 12 * 16000 / sum(map(len, rows))
    measuring = min(seconds(measure_all) for _ in range(25)) * per_row
    decoding = seconds(lambda: [soundfile.read(path, dtype="int16") for path in paths]) * per_row
    print(f"For 12 s: measuring {measuring:.3f} ms; decoding with libsndfile {decoding:.2f} ms")


def rerun(corpus: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        pipeline = write_pipeline(corpus, Path(folder))
        first = prep.run(pipeline)
        print(f"{first.findings}\nThe page has {first.report.stat().st_size / 1e6:.2f} MB")
        times = []
        for letter in "bwpgf":
            edit = f"clean_text.replace={json.dumps({letter.upper(): 'C', letter: 'c'})}"
            command = [sys.executable, "-c", CLOCKED_RUN, "run", pipeline, "--set", edit]
            output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
            assert output.startswith("Published")
            times.append([float(number) for number in output.splitlines()[-1].split()])
    print("Checks and page {:.3f} s of a rerun's {:.3f} s".format(*np.median(times, axis=0)))


def grown(seed_rows: pa.Table, words: list[str], count: int) -> pa.Table:
    """Rows of 11 to 15 s with their own ids, words, speakers, hashes and fingerprints. One in ten is for evaluation.

    One in a hundred keeps those of the row that it was made from, and so is a copy of thousands of others.
    """
    rng = np.random.default_rng(count)
    rows = seed_rows.take(rng.integers(len(seed_rows), size=count))
    is_copy, training = pa.array(rng.random(count) < 0.01), np.arange(count) < 0.9 * count

    def own(old: pa.Array, new: list) -> pa.Array:
        return pa.compute.if_else(is_copy, old, pa.array(new, old.type))

    def random_bytes(size: int) -> list[bytes]:
        return rng.integers(256, size=(count, size), dtype=np.uint8).view(f"V{size}").ravel().tolist()

    audio = rows[columns.AUDIO].combine_chunks()
    fields = {field.name: audio.field(field.name) for field in audio.type}
    fields |= {"hash": own(fields["hash"], random_bytes(16)), "size": pa.repeat(12 * 32000, count)}
    places = rng.integers(len(words) - 16, size=(count, 2)).tolist()
    changed = {
        columns.ID: [f"row-{number}" for number in range(count)],
        columns.TEXT: own(rows[columns.TEXT], [" ".join(words[a : a + 16] + words[b : b + 16]) for a, b in places]),
        columns.SPEAKER: own(rows[columns.SPEAKER], [str(number // 20) for number in range(count)]),
        columns.DURATION: rng.uniform(11, 15, count),
        columns.AUDIO: pa.StructArray.from_arrays(list(fields.values()), fields=list(audio.type)),
        columns.FINGERPRINT: own(rows[columns.FINGERPRINT], random_bytes(32)),
        columns.TRAINING: training,
        columns.SPLIT: np.where(training, "train", "test"),
    }
    return pa.table({name: changed.get(name, rows[name]) for name in rows.column_names})


def rows(data: Path, *counts: int) -> None:
    """The media of the shown rows is real speech and noisy frames, which are the costliest to draw."""
    recordings = librispeech(data)
    words = " ".join(row["text"] for row in recordings).lower().split()
    speech = np.concatenate([soundfile.read(row["audio"], dtype="float32")[0] for row in recordings[:8]])
    frames = np.random.default_rng(0).integers(96, 160, (375, 3, 96, 96), np.uint8)

    def shown(corpus: Corpus, row: int, column: str) -> np.ndarray:
        return frames if column == columns.VIDEO else speech[: round(16000 * corpus.seconds[row])]

    with tempfile.TemporaryDirectory() as folder:
        version = Version.open(prep.run(spoil(Path(folder)), workers=0).path)
        small, bins = examine_version(version), (version.path / "buckets.json").read_bytes()
        for count in counts:
            table = grown(small.corpus.rows, words, count)
            corpus = Corpus(table)
            overlaps = [check for name, check in CHECKS.items() if check.is_leak or name == "duplicate_audio"]
            searching = sum(seconds(check.find, corpus) for check in overlaps if corpus.has(*check.needs))
            started = time.process_time()
            report = examine("grown", table, small.rejected, version.info, bins, files=small.files)
            page = draw_page(report, partial(shown, corpus))
            print(
                f"{count:>9,} rows: duplicates and leaks {searching:.2f} s ({1e6 * searching / count:.1f} µs a row); "
                f"all checks and page {time.process_time() - started:.2f} s; "
                f"{len(report.flagged)} findings in {len(page) / 1e6:.1f} MB"
            )


def fingerprints(clips: list[np.ndarray]) -> np.ndarray:
    prints = b"".join(measure(samples, 16000).fingerprint or bytes(32) for samples in clips)
    return np.frombuffer(prints, np.uint64).reshape(-1, 4).T.copy()


def leaks(data: Path, *counts: int) -> None:
    """The copies are real. The other evaluation rows are random fingerprints."""
    import av

    def at_16_khz(path: object) -> np.ndarray:
        with av.open(str(path)) as file:
            frames = [frame for raw in file.decode(audio=0) for frame in av.AudioResampler("fltp").resample(raw)]
        return soxr.resample(np.concatenate([frame.to_ndarray()[0] for frame in frames]), frames[0].sample_rate, 16000)

    clips = [at_16_khz(row["audio"]) for corpus in CORPORA[:4] for row in read_corpus(data, corpus)]
    known = fingerprints(clips)
    apart = np.bitwise_count(known[:, :, None] ^ known[:, None]).sum(axis=0)[np.triu_indices(len(clips), 1)]
    print(f"{len(apart):,} pairs of different recordings are at least {apart.min()} bits apart")
    clips, known = clips[::4], known[:, ::4]
    for name, (suffix, codec, rate, bit_rates) in CODECS.items():
        with tempfile.NamedTemporaryFile(suffix=f".{suffix}") as file:
            write = (encode(Path(file.name), samples, 16000, codec, rate, min(bit_rates)) for samples in clips)
            queries = fingerprints([at_16_khz(file.name) for _ in write])
        bits = np.bitwise_count(queries ^ known).sum(axis=0)
        print(f"{name} at {min(bit_rates)} kbit/s: {np.median(bits):.0f} bits apart, at most {bits.max()}", end="")
        for count in counts:
            rng = np.random.default_rng(count)
            order = rng.permutation(count)
            others = rng.integers(2**64, size=(4, count - len(clips)), dtype=np.uint64)
            found = order[find_matches(queries, np.hstack([known, others])[:, order])] == np.arange(len(clips))
            print(f"; {found.sum()} of {len(clips)} among {count:,}", end="")
        print()


if __name__ == "__main__":
    kinds = {kind.__name__: kind for kind in (measures, rerun, rows, leaks)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("folder", type=Path)
    parser.add_argument("counts", type=int, nargs="*")
    options = parser.parse_args()
    kinds[options.kind](options.folder.resolve(), *options.counts)
