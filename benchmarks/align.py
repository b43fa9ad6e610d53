"""How well and how fast `align` cuts, beside ctc-segmentation.

    python benchmarks/align.py DATA WORK [--peer PYTHON] [quality] [chapters] [scale] [memory] [rerun]

DATA has LibriSpeech/train-clean-5, long/librivox and long/book. The model's output is computed once, and kept in WORK.
PYTHON is an interpreter that has ctc-segmentation. Times are CPU seconds.
"""

import argparse
import json
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import soundfile
from align_corpus import HALVES, UNSPOKEN, Planted, emissions, ends_of, joined, plant, tiled

from prep.models.defaults import ENGLISH_CTC
from prep.text.alignment.cutting import Passage, cut_recording
from prep.text.alignment.emissions import Emissions
from prep.text.alignment.limits import Limits

# Its own recipe: a line of text is an utterance, and is kept if its score is over -2, as in NeMo's tool.
PEER = """
import json, logging, resource, sys, time, numpy as np, ctc_segmentation as c
logging.disable()
log_probs, (tokens, lines) = np.load(sys.argv[1]), json.load(open(sys.argv[2]))
config = c.CtcSegmentationParameters(index_duration=0.02, char_list=tokens)
config.blank_transition_cost_zero = sys.argv[3] == "1"
started = time.process_time()
truth, starts = c.prepare_text(config, lines)
timings, probabilities, _ = c.ctc_segmentation(config, log_probs, truth)
found = c.determine_utterance_segments(config, starts, probabilities, timings, lines)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
print(json.dumps([[list(map(float, each)) for each in found], time.process_time() - started, peak]))
"""

# The peak in MB with the model loaded, and after it has gone through a recording.
MEMORY = """
import sys
from prep.core.spans import Span
from prep.io.files import MediaFile
from prep.media.audio.blocks import consume_blocks
from prep.media.audio.stream import AS_STORED
from prep.models.ctc_emissions import CtcModel, EmissionStream
from prep.models.pretrained import model_folder
# Not ru_maxrss, which starts at the peak of the parent.
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10
model = CtcModel(model_folder(sys.argv[1]), "cpu")
print(peak())
found = consume_blocks(MediaFile(sys.argv[2]), {0: Span()}, 16000, AS_STORED, lambda: EmissionStream(model, 1))
dict(found)[0].to_array()
print(peak())
"""

Row = tuple[float, float, range]
"""A start, an end, and the numbers of its words in the text."""


def aligned(heard: Emissions, text: str, **limits):
    return cut_recording(heard, [Passage(text, "en")], Limits(**limits))[0]


def our_rows(heard: Emissions, planted: Planted) -> list[Row]:
    """Each row's words are looked up in the text, after those of the row before."""
    rows, text, at = [], f" {planted.text} ", 0
    for row in (row for row in aligned(heard, planted.text).segments if not row.reason):
        found = text.find(f" {row.text} ", at)
        found = text.index(f" {row.text} ") if found < 0 else found
        first, at = text.count(" ", 0, found), found + len(row.text)
        rows.append((row.start, row.end, range(first, first + len(row.words))))
    return rows


def peer_rows(python: str, heard: Emissions, planted: Planted, free_blanks: bool) -> tuple[list[Row], float, int]:
    """With its time and its peak in MB. Tokens that the cache lacks get a little less than the least that it has."""
    log_probs = np.repeat(heard.log_probs[:, -1:].astype(np.float32) - 1, len(heard.tokens), axis=1)
    np.put_along_axis(log_probs, heard.ids.astype(int), heard.log_probs, axis=1)
    tokens = [
        "|" if token == " " else token or chr(0x100 + number) for number, token in enumerate(heard.tokens.tolist())
    ]
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/a.npy", log_probs)
        Path(folder, "a.json").write_text(json.dumps([tokens, ["|".join(line) for line in planted.lines]]))
        command = [python, "-c", PEER, f"{folder}/a.npy", f"{folder}/a.json", str(int(free_blanks))]
        found, seconds, peak = json.loads(subprocess.check_output(command))
    bounds = np.cumsum([0, *map(len, planted.lines)]).tolist()
    rows = [(start, end, range(*bounds[n : n + 2])) for n, (start, end, score) in enumerate(found) if score > -2]
    return rows, seconds, peak


def true_times(heard: Emissions, utterances) -> np.ndarray:
    """Each spoken word's start and end: plain CTC forced alignment of each utterance, within its known span."""
    numbers = {token: number for number, token in enumerate(heard.tokens.tolist())}
    times = []
    for utterance in utterances:
        first, stop = (round(at / heard.frame_seconds) for at in (utterance.start, utterance.end))
        dense = np.full((len(heard.ids[first:stop]), len(heard.tokens)), -30.0)
        np.put_along_axis(dense, heard.ids[first:stop].astype(int), heard.log_probs[first:stop], axis=1)
        text = " ".join(utterance.words)
        states = np.zeros(2 * len(text) + 1, int)
        states[1::2] = [numbers[char] for char in text]
        no_skip = np.where(states == np.roll(states, 2), -np.inf, 0)
        scores, moves = np.append(0.0, np.full(len(states) - 1, -np.inf)), []
        for frame in dense:
            padded = np.append([-np.inf] * 2, scores)
            choices = np.stack([scores, padded[1:-1], padded[:-2] + no_skip])
            moves.append(choices.argmax(0))
            scores = choices.max(0) + frame[states]
        path = [len(states) - 2 + int(scores[-2:].argmax())]
        for move in moves[:0:-1]:
            path.append(path[-1] - move[path[-1]])
        for word in re.finditer(r"\S+", text):
            times.append(first + np.searchsorted(path[::-1], [2 * word.start() + 1, 2 * word.end()]))
    return np.array(times) * heard.frame_seconds


def judge(rows: list[Row], planted: Planted, times: np.ndarray) -> Counter:
    counts, middles = Counter(spoken=sum(number >= 0 for number in planted.truth), rows=len(rows)), times.mean(axis=1)
    for start, end, words in rows:
        numbers = [planted.truth[word] for word in words]
        right = sum(number >= 0 and start <= middles[number] <= end for number in numbers)
        counts.update(kept=len(numbers), right=right, paragraphs=UNSPOKEN in numbers)
        counts["extra"] += int(np.count_nonzero((middles >= start) & (middles <= end))) - right
        counts["starts"] += bool(((times[:, 0] + 1e-6 < start) & (start < times[:, 1] - 1e-6)).any())
    return counts


def describe(counts: Counter) -> str:
    kept = max(counts["kept"], 1)
    return (
        f"{counts['right'] / counts['spoken']:.1%} of {counts['spoken']:,} spoken, transcribed words kept; "
        f"{1 - counts['right'] / kept:.2%} of kept words not in their row's audio; "
        f"{counts['extra'] / kept:.2%} more spoken than written; of {counts['rows']} rows, {counts['paragraphs']} "
        f"hold a planted word, and {counts['starts']} start inside a word"
    )


def book(options) -> str:
    return next((options.data / "long/book").glob("*.txt")).read_text("utf-8-sig")


def librispeech(options):
    audio, utterances = joined(options.data, options.work, options.half)
    return emissions(audio, options.work), utterances, re.findall(r"[A-Z]+", book(options).upper())


def quality(options) -> None:
    heard, utterances, prose = librispeech(options)
    times = true_times(heard, utterances)
    for wrong in (0, 0.02, 0.05):
        totals: dict[str, Counter] = {}
        for seed in range(options.plantings):
            planted = plant(utterances, prose, 1000 * HALVES[options.half] + seed, wrong)
            sides = {"prep": our_rows(heard, planted)}
            for free_blanks in (False, True) if options.peer and wrong < 0.05 else ():
                name = f"ctc-segmentation{', blanks free' * free_blanks}"
                sides[name] = peer_rows(options.peer, heard, planted, free_blanks)[0]
            for name, rows in sides.items():
                totals.setdefault(name, Counter()).update(judge(rows, planted, times))
        for name, counts in totals.items():
            print(f"{wrong:.0%} wrong words, {name}: {describe(counts)}")


def chapters(options) -> None:
    """The shortest text's chapter whole, and the opening and close of the others."""
    texts = sorted((options.data / "long/librivox").glob("*.txt"), key=lambda path: path.stat().st_size)
    for path in texts[: 1 if options.half == "tuning" else None]:
        audio = path.with_suffix(".mp3")
        heard = emissions(audio if path == texts[0] else ends_of(audio, options.work), options.work)
        for name, text in {"its own text": path.read_text(), "the book": book(options)}.items():
            segments = aligned(heard, text).segments
            kept = [row for row in segments if not row.reason]
            words, ends = (
                sum(len(row.words) for row in kept),
                sum(bool(re.search(r"[.!?]’?$", row.text)) for row in kept),
            )
            print(f"{path.stem}, by {name}: {words} of {len(path.read_text().split())} words in {len(kept)} rows,")
            print(
                f"  {ends} of which end a sentence, from {kept[0].start} s to {kept[-1].end} s of {heard.seconds:.1f}"
            )
            print(f"  {kept[0].text[:50]} ... {kept[-1].text[-50:]}")
        for other in (other for other in texts if other != path):
            print(f"  by {other.name}: {(aligned(heard, other.read_text()).mismatch or 'NOT REJECTED')[:110]}")


def scale(options) -> None:
    """The search alone, on one recording's emissions repeated, with other faults planted in each repeat's text.

    More words can be kept than are in place, since speech that one repeat's text lacks is found in another's.
    """
    one, utterances, prose = librispeech(options)
    for hours in (0.5, 1.5, 3):
        repeats = int(np.ceil(hours * 3600 / one.seconds))
        heard, planted = tiled(one, repeats), plant(utterances * repeats, prose, 7)
        started = time.process_time()
        rows = aligned(heard, planted.text).segments
        line = f"{heard.seconds / 3600:.2f} h: {time.process_time() - started:.2f} s"
        kept = sum(len(row.words) for row in rows if not row.reason)
        line += f", {kept:,} words kept of {sum(number >= 0 for number in planted.truth):,}"
        if hours == 3:
            tracemalloc.start()
            aligned(Emissions.from_array(heard.to_array()), planted.text + " ")
            line += f", {tracemalloc.get_traced_memory()[1] >> 20} MB allocated at the peak"
            tracemalloc.stop()
        if options.peer and hours <= options.peer_hours:
            _, seconds, peak = peer_rows(options.peer, heard, planted, False)
            line += f"; ctc-segmentation {seconds:.2f} s and {peak} MB"
        print(line)


def memory(options) -> None:
    """The real model on three windows, and a tiny one on three hours. `scale` has the search's share."""
    import transformers
    from train import TINY

    samples, rate = soundfile.read(joined(options.data, options.work, options.half)[0], dtype="int16")
    with tempfile.TemporaryDirectory() as tiny:
        transformers.AutoProcessor.from_pretrained(ENGLISH_CTC).save_pretrained(tiny)
        transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**TINY)).save_pretrained(tiny)
        for model, seconds in ((ENGLISH_CTC, 40), (tiny, 3 * 3600)):
            with soundfile.SoundFile(f"{tiny}/a.wav", "w", rate, 1) as file:
                for done in range(0, seconds * rate, len(samples)):
                    file.write(samples[: seconds * rate - done])
            loaded, peak = map(int, subprocess.check_output([sys.executable, "-c", MEMORY, model, file.name]).split())
            print(f"{'a tiny model' if model == tiny else model}, {seconds} s: {peak - loaded} MB beyond {loaded} MB")


def rerun(options) -> None:
    """`prep run` with the real model on one chapter, and again after a word of its text is changed."""
    source = min((options.data / "long/librivox").glob("*.mp3"), key=lambda path: path.stat().st_size)
    with tempfile.TemporaryDirectory() as name:
        folder, text = Path(name), source.with_suffix(".txt").read_text()
        shutil.copy(ends_of(source, options.work) if options.small else source, folder / "chapter")
        (folder / "train.jsonl").write_text(json.dumps({"audio": "chapter"}))
        stages = [{"align": {"text": "book.txt"}}, "load_audio"]
        (folder / "p.yaml").write_text(json.dumps({"splits": {"train": "train.jsonl"}, "stages": stages}))
        for label, version in {"first run": text, "after an edit": text.replace(" the ", " a stray ", 1)}.items():
            (folder / "book.txt").write_text(version)
            before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
            subprocess.run([sys.executable, "-m", "prep", "run", folder / "p.yaml"], check=True)
            after, wall = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter() - started
            print(f"{label}: {sum(after[:2]) - sum(before[:2]):.2f} s of CPU, {wall:.2f} s on the clock")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (quality, chapters, scale, memory, rerun)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--peer")
    parser.add_argument("--peer-hours", type=float, default=0.5, help="It takes over a gigabyte an hour.")
    parser.add_argument("--half", choices=list(HALVES), default="held-out", help="The costs were set on `tuning`.")
    parser.add_argument("--plantings", type=int, default=5)
    parser.add_argument("--small", action="store_true", help="For `rerun`, 70 seconds in place of a chapter.")
    arguments = parser.parse_intermixed_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts:
        parts[part](arguments)
