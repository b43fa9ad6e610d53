"""The small commands. Most of their time is their start, so the floors import what they cannot do without."""

import json
import sys
from functools import cache, partial
from pathlib import Path

import prep
from jobs.inputs import Inputs
from jobs.timing import PREP, Sides, benchmark, process, python

# Typer checks its arguments with pydantic.
START = "import sys, typer, pydantic.main\n"
ARROW = START + "import pyarrow as pa, pyarrow.compute\n"
FIRST_ROWS = ARROW + "import itertools, json\n[*map(json.loads, itertools.islice(open(sys.argv[1]), 200))]"
READ_FILES = START + "import json\nfor path in sys.argv[1:]: json.load(open(path))"
WRITE_FILE = START + "import os\nwith open(sys.argv[1], 'wb', 0) as file: file.write(b'id'); os.fsync(file.fileno())"
READ_INDEXES = ARROW + "for path in sys.argv[1:]: pa.ipc.open_stream(path).read_all()"
HASH_FILES = f"""{START}
import xxhash
from concurrent.futures import ThreadPoolExecutor

def checksum(path):
    hasher = xxhash.xxh3_128()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 20):
            hasher.update(block)

with ThreadPoolExecutor() as pool:
    list(pool.map(checksum, sys.argv[1:]))
"""
PANDAS_DIFF = """
import json, sys
import pandas as pd, pyarrow as pa

names = ["id", "text", "duration", "audio.hash"]
tables = (pa.ipc.open_stream(path).read_all().select(["id", "text", "duration", "audio"]) for path in sys.argv[1:])
before, after = (table.flatten().select(names).to_pandas().set_index("id") for table in tables)
both = before.index.intersection(after.index)
changed = both[(before.loc[both] != after.loc[both]).any(axis=1)]
print(json.dumps({"removed": list(before.index.difference(after.index)), "changed": list(changed)}))
"""


def index(version: Path) -> Path:
    return next(version.glob("splits/train/*.arrow"))


@cache
def history(shared: Path, corpus: Path, count: int) -> list[Path]:
    """Versions of one store, oldest first. Each drops another row, and none leaves media unused."""
    rows = [json.loads(line) for line in (corpus / "manifest.jsonl").read_text().splitlines()[:40]]
    (shared / "history.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    splits = {"train": {"path": "history.jsonl", "root": str(corpus)}}
    versions = []
    for text in (row["text"] for row in rows[:count]):
        stages = ["load_audio", {"filter": {"column": "text", "none_of": [text]}}, "clean_text", "tokenize"]
        (shared / "history.yaml").write_text(json.dumps({"output": "history", "splits": splits, "stages": stages}))
        versions.append(prep.run(shared / "history.yaml", workers=0).path)
    return list(dict.fromkeys(versions))


def versions_of(inputs: Inputs) -> list[Path]:
    return history(inputs.shared, inputs.corpus("flac"), inputs.pick(3, 30))


@benchmark("command --help")
def show_help(inputs: Inputs) -> Sides:
    return Sides(
        "",
        lambda out: process(PREP, "--help"),
        peers={"lhotse --help": lambda out: process(Path(sys.executable).with_name("lhotse"), "--help")},
        floors={"importing Typer": lambda out: python("import typer")},
    )


def describe(command: str, inputs: Inputs) -> Sides:
    floors = {"importing Typer, pydantic and Arrow": lambda out: python(ARROW)}
    return Sides("", lambda out: process(PREP, command), floors=floors)


for name in ("stages", "schema", "plugins"):
    benchmark(f"command {name}")(partial(describe, name))


@benchmark("command init")
def init(inputs: Inputs) -> Sides:
    corpus = inputs.corpus("flac")
    return Sides(
        f"{inputs.rows('flac'):,} rows",
        lambda out: process(PREP, "init", corpus, "--out", out / "pipeline.yaml"),
        floors={"imports, and reading 200 rows": lambda out: python(FIRST_ROWS, corpus / "manifest.jsonl")},
    )


@benchmark("command versions")
def versions(inputs: Inputs) -> Sides:
    folders = versions_of(inputs)
    files = [folder / "version.json" for folder in folders]
    return Sides(
        f"{len(folders)} versions",
        lambda out: process(PREP, "versions", folders[0].parents[2]),
        floors={"reading each version.json": lambda out: python(READ_FILES, *files)},
    )


@benchmark("command tag")
def tag(inputs: Inputs) -> Sides:
    folders = versions_of(inputs)
    return Sides(
        f"{len(folders)} versions",
        lambda out: process(PREP, "tag", folders[-1], "best"),
        floors={"writing a file to disk": lambda out: python(WRITE_FILE, out)},
    )


@benchmark("command gc")
def collect(inputs: Inputs) -> Sides:
    """The search for garbage, which finds none."""
    folders = versions_of(inputs)
    return Sides(
        f"{len(folders)} versions",
        lambda out: process(PREP, "gc", folders[0].parents[2]),
        floors={"reading their indexes": lambda out: python(READ_INDEXES, *map(index, folders))},
    )


@benchmark("command verify")
def verify(inputs: Inputs) -> Sides:
    version = inputs.version("flac")
    files = [version.locate(name) for name in version.info["files"]]
    sums = inputs.scratch / "sums"
    sums.write_text(process("md5sum", *files))
    return Sides(
        f"{sum(path.stat().st_size for path in files) / 1e6:,.0f} MB",
        lambda out: process(PREP, "verify", version.path),
        peers={"md5sum --check": lambda out: process("md5sum", "--check", sums)},
        floors={"reading and hashing its files": lambda out: python(HASH_FILES, *files)},
    )


@benchmark("command diff")
def diff(inputs: Inputs) -> Sides:
    before = inputs.version("flac").path
    edits = {"clean_text.replace": {"(?i)the": "a"}, "filter_length.max_seconds": 15}
    # As a preview of every row, it does not become the latest version of the store that benchmarks share.
    after = prep.run(inputs.pipeline("flac", inputs.shared), workers=0, overrides=edits, limit=10**6).path

    def agree(ours: str, theirs: str) -> bool:
        found = json.loads(ours)["splits"]["train"]
        return all(ids and set(ids) == set(found[kind]) for kind, ids in json.loads(theirs).items())

    return Sides(
        f"{inputs.rows('flac'):,} rows",
        lambda out: process(PREP, "diff", before, after, "--json"),
        peers={"pandas": lambda out: python(PANDAS_DIFF, index(before), index(after))},
        floors={"reading both indexes": lambda out: python(READ_INDEXES, index(before), index(after))},
        agree=agree,
    )
