"""A short, seeded form of benchmarks/fuzz.py, and the faults that longer runs have shown."""

import json

import pytest
from fuzzing import CORPORA, PROPERTIES, as_bytes, check

import prep
from prep.config.pipeline import load_pipeline
from prep.core import columns
from prep.core.errors import PrepError
from prep.io.corrections import read_corrections


@pytest.mark.parametrize("holds", PROPERTIES)
def test_property(holds):
    check(holds, 120 if holds.__name__.startswith("damaged") else 40, 0)


def write(save, kind, changes=()):
    return next(iter([save(name, as_bytes(content)) for name, content in (CORPORA[kind] | dict(changes)).items()]))


@pytest.mark.parametrize("kind", CORPORA)
def test_the_corpora_are_sound_before_they_are_damaged(read, save, kind):
    rows = read(write(save, kind))
    assert rows
    assert not [row for row in rows if row.get(columns.PROBLEM)]


def test_odd_values_cost_their_rows(read, save):
    rows = read(write(save, "supervisions", {"recordings.jsonl": [{"id": []}]}))
    assert [row[columns.PROBLEM] for row in rows] == ["no_media"] * 2
    rows = read(write(save, "fairseq", {"dict.km.txt": "1 1\n\xa0\n"}))
    assert [row[columns.PROBLEM] for row in rows] == ["unknown_unit", None]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("manifest_filepath: m.jsonl, text_field: [a], 1: 2", "text_field"),
        ("manifest_filepath: [[], m.jsonl]", "must be a path"),
        ("manifest_filepath: [[m.jsonl]], tarred_audio_filepaths: 1", "lists of one length"),
        ("manifest_filepath: '${k0}'", "expands to over"),
    ],
)
def test_mistakes_in_an_input_cfg(read, save, entry, cause):
    references = "".join(f"k{level}: '{f'${{k{level + 1}}}' * 9}'\n" for level in range(15))
    with pytest.raises(PrepError, match=rf"c\.yaml:1: .*{cause}"):
        read(save("c.yaml", f"train_ds: {{{entry}}}\n{references}k15: a\n"))


@pytest.mark.parametrize("line", [r'output: "\0"', r'output: "\ud800"', "name: !!bool maybe", "name: 2020-13-45"])
def test_values_that_yaml_cannot_make_are_named_with_their_line(save, line):
    with pytest.raises(PrepError, match=r"p\.yaml:2: "):
        load_pipeline(save("p.yaml", f"splits: {{train: a.csv}}\n{line}\n"))


def test_pipeline_values_stay_as_written(read, save):
    save("m.csv", "audio,speaker\na.wav,7\nb.wav,007\n")
    source = f"{{path: m.csv, where: {{speaker: 007}}, tags: {{mood: {json.dumps('😀')}}}}}"
    settings = load_pipeline(save("p.yaml", f"splits: {{train: {source}}}\nhang_seconds: 010\n")).settings
    (row,) = read(**settings.splits["train"].sources[0].model_dump())
    assert (row["id"], row["mood"], settings.hang_seconds) == ("b.wav", "😀", 10)


def test_a_folder_in_place_of_a_corrections_file_is_reported(tmp_path):
    assert read_corrections(tmp_path).faults == [f"{tmp_path} cannot be read: Is a directory."]


@pytest.mark.parametrize("ending", ["", ".yaml", "@latest", "/a@latest", "/a.jsonl"])
def test_a_source_whose_name_is_too_long_is_named(save, ending):
    pipeline = save("p.yaml", f"splits: {{train: {'x' * 300}{ending}}}")
    with pytest.raises(PrepError, match=rf"x{{300}}{ending}: (no such file|File name too long)"):
        prep.run(pipeline)
