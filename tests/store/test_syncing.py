"""A version appears only once all of it is on disk."""

import os
from pathlib import Path

from prep.store import disk, drafts
from prep.store.drafts import Draft


def test_a_draft_and_its_packs_are_synced_before_it_is_renamed(tmp_path, monkeypatch):
    (packs := tmp_path / "packs").mkdir()
    (packs / "0123.arrow").write_bytes(b"media")
    draft, version = Draft(tmp_path), tmp_path / "version"
    draft.add_packs(["0123.arrow"], packs)
    draft.path("tokenizer/vocab.json").write_text("{}")
    before, after = {}, []

    def sync(path):
        if version.exists():
            after.append(path)
        else:
            before[Path(os.path.relpath(path, draft.folder)).as_posix()] = path.read_bytes() if path.is_file() else None

    monkeypatch.setattr(disk, "sync", sync)
    monkeypatch.setattr(drafts, "sync", sync)
    draft.commit(version, {})
    assert before == {
        "../packs": None,
        ".": None,
        "tokenizer": None,
        "tokenizer/vocab.json": b"{}",
        "version.json": (version / "version.json").read_bytes(),
    }
    assert after == [tmp_path]
