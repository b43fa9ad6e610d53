import pytest

from prep.core import columns
from prep.core.errors import PrepError
from prep.sources.discovery.patterns import expand_braces
from prep.sources.toolkits.nemo_input_cfg import read_input_cfg

GROUPS = """\
- type: group
  weight: 3
  tags: {lang: de}
  input_cfg:
    - {type: nemo, manifest_filepath: a__OP_0..1_CL_.json, weight: 0.2, tags: {lang: fr, task: asr}}
    - {type: nemo, manifest_filepath: b.json, weight: 0.1, text_field: answer}
- {type: nemo, manifest_filepath: b.json, weight: 1}
"""


@pytest.fixture(autouse=True)
def manifests(save):
    for name in ("a_0", "a_1", "b"):
        save(f"{name}.json", f'{{"audio_filepath": "{name}.wav", "text": "t", "answer": "x", "lang": "en"}}')


def test_weights_nest_and_outer_tags_win(read, save):
    rows = read(save("cfg.yaml", GROUPS))
    assert [(row["id"], row["text"], row["lang"], row["task"]) for row in rows] == [
        ("a_0.wav", "t", "de", "asr"),
        ("a_1.wav", "t", "de", "asr"),
        ("b.wav", "x", "de", None),
        ("b.wav~2", "t", "en", None),
    ]
    assert [row[columns.WEIGHT] for row in rows] == pytest.approx([0.25] * 4)


def test_a_training_config_has_splits(read, save, tmp_path):
    save("cfg.yaml", GROUPS)
    text = f"dir: {tmp_path}\nmodel:\n  train_ds: {{input_cfg: cfg.yaml}}\n  test_ds:\n    manifest_filepath: ???\n"
    path = save("run.yaml", text + "  validation_ds:\n    manifest_filepath: ${dir}/a_0.json,b.json\n")
    assert len(read(path)) == 4
    rows = read(path, split="validation")
    assert [row["id"] for row in rows] == ["a_0.wav", "b.wav"]
    assert columns.WEIGHT not in rows[0]


def test_the_short_form_has_weights_too(save):
    path = save("run.yaml", "train_ds:\n  manifest_filepath: [[a_0.json, 3], [b.json, 1]]\n")
    assert [(leaf.paths("manifest_filepath")[0].name, leaf.weight) for leaf in read_input_cfg(path)] == [
        ("a_0.json", 0.75),
        ("b.json", 0.25),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GROUPS.replace(", weight: 0.1", ""), r"cfg\.yaml:5: give a weight to all"),
        ("- {type: txt, paths: a.txt}", r"cfg\.yaml:1: .*txt.*prep buckets"),
        ("- type: nemo_tared", "Did you mean 'nemo_tarred'"),
        ("- type: nemo", "needs `manifest_filepath:`"),
        ("- {type: nemo, manifest_filepath: '${gone}/b.json'}", "has no value"),
        ("- {type: nemo, manifest_filepath: 'a_{0..2}.json'}", r"a_2\.json: no such file"),
        ("- {type: group, input_cfg: cfg.yaml}", "include itself"),
        ("name: other", "found neither"),
    ],
)
def test_mistakes_are_named(read, save, text, cause):
    with pytest.raises(PrepError, match=cause):
        read(save("cfg.yaml", text))


@pytest.mark.parametrize("pattern", ["a_{08..10}.tar", "a__OP_08..10_CL_.tar", "a_(08..10).tar", "a_{08,09,10}.tar"])
def test_shard_patterns(pattern):
    assert expand_braces(pattern) == ["a_08.tar", "a_09.tar", "a_10.tar"]
