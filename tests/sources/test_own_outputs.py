"""A folder or a glob never picks up what prep wrote."""

import json
import shutil

import pytest
from corpora import command
from shipped import ENGLISH, init, lines, rows_of, write

import prep
from prep.core.errors import PrepError


@pytest.fixture
def corpus(tmp_path):
    files = {f"clips/{n}.wav": None for n in range(3)} | {f"clips/{n}.txt": ENGLISH[n] for n in range(3)}
    return write(tmp_path / "c", files)


@pytest.mark.parametrize("kind", ["nemo", "webdataset", "hf"])
def test_an_export_in_the_corpus_is_read_only_where_it_is_named(corpus, read, kind):
    pipeline, _ = init(corpus, corpus)
    written, before = pipeline.read_text(), rows_of(pipeline)
    version = prep.run(pipeline, workers=0).path
    done = command("export", version, corpus / "out", "--format", kind)
    assert done.returncode == 0, done.stderr
    assert rows_of(pipeline) == before
    assert [row["id"] for row in read(corpus / "**/*.wav")] == [row["id"] for row in before]
    assert init(corpus, corpus)[0].read_text() == written
    assert len(rows_of(init(corpus / "out", corpus.parent)[0])) == 3
    shutil.rmtree(corpus / "clips")
    with pytest.raises(PrepError, match="prep's own output"):
        read(corpus)


def test_a_glob_above_the_store_passes_over_the_rejected_rows(corpus, tmp_path, read):
    rows = [{"audio": f"clips/{n}.wav", "text": ENGLISH[n]} for n in range(4)]
    write(corpus, {"m.jsonl": lines(map(json.dumps, rows))})
    write(tmp_path, {"p.yaml": "max_unreadable: 0.5\nsplits: {train: '**/*.jsonl'}\nstages: [load_audio]\n"})
    first, second = (prep.run(tmp_path / "p.yaml", workers=0) for _ in range(2))
    assert (second.path, second.splits["train"]["read"]) == (first.path, 4)
    with pytest.raises(PrepError, match="matches only prep's own outputs"):
        read(tmp_path / "**/rejected.jsonl")


def test_a_report_under_a_manifests_name_is_no_manifest(corpus):
    pipeline, _ = init(corpus, corpus.parent)
    before = rows_of(pipeline)
    done = command("report", prep.run(pipeline, workers=0).path, "--csv", corpus / "metadata.csv")
    assert (corpus / "metadata.csv").exists(), done.stderr
    assert rows_of(pipeline) == before
