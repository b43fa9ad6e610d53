"""The recipe of docs/recipes.md that reviews rows, pushes them to a bucket and erases a speaker."""

import re
import subprocess
from pathlib import Path

import pyarrow.parquet as pq
import requests
import soundfile
from corpora import PREP, write_clips
from manual import commands
from recipes import follow


def review(line):
    """Edit the first row and drop the second, with the requests that the page sends."""
    with subprocess.Popen([*PREP, *commands(line)[0].split()[1:]], stdout=subprocess.PIPE, text=True) as server:
        try:
            origin, token = re.search(r"(http://127.0.0.1:\d+)/\?token=(\S+)", server.stdout.readline()).groups()
            session = requests.Session()
            session.trust_env = False
            address = f"{origin}/{token}/api/rows"
            decisions = [{"action": "edit", "text": "The right words."}, {"action": "drop"}]
            for row, decision in zip(session.get(address).json()["rows"], decisions, strict=False):
                body = decision | {"seen": row["decision"]["state"]}
                session.post(f"{address}/{row['number']}/decision", json=body).raise_for_status()
        finally:
            server.terminate()


def test_the_partner_gets_the_corrections_and_nothing_of_the_withdrawn_speaker(bucket, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = write_clips(tmp_path, 6)
    lines = [f"{row['audio']},Call number {at}.,s{15 + at // 2}\n" for at, row in enumerate(rows)]
    Path("calls.csv").write_text("audio,text,speaker\n" + "".join(lines))
    samples = [soundfile.read(row["audio"], dtype="int16")[0][1000:1100].tobytes() for row in rows]

    def clips_held():
        """In the store, and in the bucket."""
        on_disk = b"".join(path.read_bytes() for path in Path("build").rglob("*") if path.is_file())
        places = on_disk, b"".join(map(bucket.get, bucket.names()))
        return [[number for number, clip in enumerate(samples) if clip in place] for place in places]

    steps = follow(
        "Review, hand over, and erase a speaker",
        adapt=lambda line: line.replace("s3://team", bucket.url),
        review=review,
    )
    next(steps)
    assert clips_held() == [[0, 1, 2, 3, 4, 5], [0, 2, 3, 4, 5]]
    next(steps)
    assert clips_held() == [[0, 2, 3], [0, 2, 3]]

    Path("partner").mkdir()
    monkeypatch.chdir("partner")
    (_,) = steps
    received = pq.read_table("calls/data", columns=["text"])["text"].to_pylist()
    assert sorted(received) == ["Call number 2.", "Call number 3.", "The right words."]
