"""Two corpora that both have a speaker 1."""

import json

import pytest

import prep


@pytest.mark.parametrize(
    ("options", "speakers", "is_noted"),
    [
        ({"tags": {"lang": "de"}}, ["1"], True),
        ({"tags": {"lang": "en"}}, ["1"], False),
        ({"tags": {"lang": "de"}, "speaker_prefix": "b_"}, ["1", "b_1"], False),
    ],
)
def test_a_name_is_one_person_unless_it_has_a_prefix(tmp_path, options, speakers, is_noted):
    for name in "ab":
        rows = [{"id": f"{name}{at}", "text": "one", "speaker": who} for at, who in enumerate([1, 1, None])]
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    sources = [{"path": f"{tmp_path}/a.jsonl", "tags": {"lang": "en"}}, {"path": f"{tmp_path}/b.jsonl", **options}]
    pipeline = {"name": "two", "splits": {"train": sources}, "stages": [{"cap": {"by": "speaker", "rows": 1}}]}
    result = prep.run(pipeline, output=tmp_path / "build", workers=0)
    kept = list(prep.load(result)["train"]["speaker"])
    assert (sorted(filter(None, kept)), kept.count(None)) == (speakers, 2)
    assert any("`speaker_prefix`" in note for note in result.notes) == is_noted
