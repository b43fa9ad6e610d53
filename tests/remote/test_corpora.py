"""Corpora whose text lies apart from their media read the same in a bucket as on disk."""

import pytest
from shipped import ENGLISH, init, rows_of, summary, write

ONE, TWO = ENGLISH[:2]
EXPORT = {"out/.prep-export.json": "{}", "out/audio/z.wav": None, "out/train.jsonl": '{"audio": "audio/z.wav"}'}


@pytest.mark.parametrize(
    "files",
    [
        {"wav/a1.wav": None, "wav/a2.wav": None, "txt/a1.txt": ONE, "txt/a2.txt": TWO},
        {"wav/s.tar.gz": {"a1.wav": None, "a2.wav": None}, "transcript/all.txt": f"a1 {ONE}\na2 {TWO}\n"},
        {"audio/a1.wav": None, "audio/a2.wav": None, "filelists/all.txt": f"x/a1.wav|{ONE}\nx/a2.wav|{TWO}\n"},
    ],
)
def test_init_pairs_text_in_a_bucket_and_passes_over_an_export(bucket, tmp_path, files):
    bucket.upload(write(tmp_path / "c", files | EXPORT))
    pipeline, warnings = init(bucket.url, tmp_path)
    assert (summary(rows_of(pipeline), "text"), warnings) == ([("a1", "train", ONE), ("a2", "train", TWO)], [])
