import json

import jsonschema
import pytest
from corpora import ROOT, command, write_clips, write_pipeline
from ruamel.yaml import YAML

from prep import PrepError
from prep.cli.schema import pipeline_schema
from prep.config.pipeline import load_pipeline
from prep.stages import stage_names

SHORT_FORMS = """
splits:
  train: [a.csv, {path: b.csv, columns: {audio: wav, text: null}, training: true}]
  more: {path: [c.csv, d.csv], format: table, root: clips}
  tarred: {path: e.json, tars: audio_0.tar}
  dev: {from: train, share: 0.1, by: speaker}
stages:
  - clean_text:
  - clean_text: {strip: punctuation, unicode: nfkc}
  - load_audio: {channel: mean}
  - load_video: {size: 64, fps: 30000/1001, mouth: auto}
  - load_video: {size: [64, 48]}
  - tokenize
  - filter: {column: lang, one_of: en}
  - prep.stages.clean_text:CleanText: {case: upper}
exports:
  - {path: out/hf, raw: true}
  - {format: nemo, path: out/nemo, tarred: true, splits: train}
train: {objective: CTC, model: owner/name, padding: 320}
"""


@pytest.fixture(scope="module")
def validator():
    schema = pipeline_schema()
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


@pytest.mark.parametrize("pipeline", sorted(ROOT.glob("pipelines/*.yaml")), ids=lambda path: path.name)
def test_the_example_pipelines_fit_the_schema(validator, pipeline):
    validator.validate(YAML(typ="safe").load(pipeline))


def test_short_forms_that_prep_reads_fit_the_schema(validator, tmp_path):
    (tmp_path / "p.yaml").write_text(SHORT_FORMS)
    assert len(load_pipeline(tmp_path / "p.yaml").entries) == 8
    validator.validate(YAML(typ="safe").load(SHORT_FORMS))


@pytest.mark.parametrize(
    "mistake",
    [
        {"stages": ["load_audoi"]},
        {"stages": [{"load_audio": {"rate": 8000}}]},
        {"stages": [{"load_audio": {"sample_rate": "high"}}]},
        {"stages": [{"clean_text": {"case": "title"}}]},
        {"stages": [{"clean_text": {"unicode": "nfx"}}]},
        {"stages": [{"load_video": {"size": [1, 2, 3]}}]},
        {"splits": {"train": {"path": "a.csv", "colums": {}}}},
        {"splits": {"train": "a.csv", "dev": {"from": "train", "share": 2}}},
        {"max_unreadble": 0},
    ],
    ids=str,
)
def test_the_schema_and_prep_refuse_the_same_mistakes(validator, tmp_path, mistake):
    pipeline = {"splits": {"train": "a.csv"}} | mistake
    (tmp_path / "p.yaml").write_text(json.dumps(pipeline))
    assert not validator.is_valid(pipeline)
    with pytest.raises(PrepError):
        load_pipeline(tmp_path / "p.yaml")


def test_an_export_takes_only_the_options_of_its_format(validator):
    def is_valid(**export):
        return validator.is_valid({"splits": {"train": "a.csv"}, "exports": [{"path": "out", **export}]})

    assert is_valid(format="lhotse", shar=True)
    assert not is_valid(format="nemo", shar=True)


def test_init_points_editors_at_a_schema_beside_the_pipeline(tmp_path):
    write_pipeline(tmp_path, write_clips(tmp_path, 2))
    assert command("init", tmp_path / "train.jsonl", "--out", tmp_path / "new" / "p.yaml").returncode == 0
    text = (tmp_path / "new" / "p.yaml").read_text()
    name = text.splitlines()[0].removeprefix("# yaml-language-server: $schema=")
    jsonschema.validate(YAML(typ="safe").load(text), json.loads((tmp_path / "new" / name).read_text()))


def test_stages_lists_every_option_with_its_default_and_meaning():
    listed = json.loads(command("stages", "--json").stdout)["stages"]
    assert list(listed) == stage_names()
    assert listed["load_audio"]["options"]["sample_rate"]["default"] == 16000
    assert listed["clean_text"]["options"]["case"]["choices"] == ["lower", "upper", "keep"]
    assert [name for name, stage in listed.items() if not stage["description"]] == []
    options = [(name, *option) for name, stage in listed.items() for option in stage["options"].items()]
    assert [(name, option) for name, option, facts in options if not facts["description"]] == []


def test_stages_in_the_terminal():
    assert "column: (required)" in command("stages", "filter").stdout
    assert "Did you mean 'tokenize'?" in command("stages", "tokenise").stderr


def test_editors_can_explain_every_option():
    options = []

    def note(part):
        options.extend(part.get("properties", {}).items())
        return part

    json.loads(json.dumps(pipeline_schema()), object_hook=note)
    assert {"learning_rate", "sample_rate", "tarred"} <= {name for name, _ in options}
    assert [name for name, option in options if not option.get("description")] == []
