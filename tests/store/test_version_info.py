"""The type of version.json is true of the files, and binds none of them."""

import json
from typing import get_args, get_origin, get_type_hints, is_typeddict

import pytest
from corpora import ROOT, build, write_clips

import prep
from prep.store.drafts import render_manifest
from prep.store.version_info import VersionInfo
from prep.store.versions import MANIFEST, Version


def check(value, kind):
    if is_typeddict(kind):
        fields = get_type_hints(kind)
        assert kind.__required_keys__ <= value.keys() <= fields.keys()
        for name, item in value.items():
            check(item, fields[name])
    elif get_origin(kind) in (dict, list):
        assert isinstance(value, get_origin(kind))
        for item in value.values() if isinstance(value, dict) else value:
            check(item, get_args(kind)[-1])
    elif type(None) in get_args(kind):
        if value is not None:
            check(value, get_args(kind)[0])
    else:
        assert kind.__name__ == "Any" or isinstance(value, kind)


@pytest.fixture
def built(tmp_path):
    rows = [*write_clips(tmp_path, 3), {"id": "gone", "audio": "gone.wav", "text": "Gone"}]
    return rows, build(tmp_path, rows, max_unreadable=1)


def test_new_and_released_files_have_the_type(built):
    for folder in (built[1].path, ROOT / "tests/store/formats/1"):
        check(json.loads((folder / MANIFEST).read_bytes()), VersionInfo)


def test_an_unknown_field_opens_and_outlasts_a_rewrite(built, tmp_path):
    rows, first = built
    info = Version.open(first.path).info | {"from_a_later_release": [1]}
    (first.path / MANIFEST).write_bytes(render_manifest(info))
    assert len(prep.load(first)["train"]) == 3
    # The rejected row moves to another line, which changes rejected.jsonl and no id.
    again = build(tmp_path, [rows[-1], *rows[:-1]], max_unreadable=1)
    rewritten = Version.open(again.path).info
    assert (again.version, rewritten["from_a_later_release"]) == (first.version, [1])
    assert rewritten["files"]["rejected.jsonl"] != info["files"]["rejected.jsonl"]
