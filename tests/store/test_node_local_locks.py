"""A store on a file system whose `flock` holds only within a node."""

import fcntl
import os
import threading
import time
from contextlib import ExitStack, contextmanager

import pytest
from corpora import write_clips, write_pipeline

import prep
from prep.store import locking
from prep.store.locking import scratch_folders, working_in


@contextmanager
def on_another_node(store, alone=False):
    """A live run, whose locks nobody here can see."""
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(fcntl, "flock", lambda *arguments: None)
            patch.setattr(os, "uname", lambda: os.uname_result(("Linux", "node7", "", "", "")))
            folder = stack.enter_context(working_in(store, alone))
        (folder / "pack").write_text("unfinished")
        yield folder


def silent_for(folder, seconds):
    os.utime(folder / "owner", (time.time() - seconds,) * 2)


@pytest.mark.parametrize(("hours", "is_kept"), [(0, True), (23, True), (25, False)])
def test_a_build_spares_another_nodes_scratch_folder_for_a_day(tmp_path, hours, is_kept):
    pipeline = write_pipeline(tmp_path, {"train": write_clips(tmp_path, 2)}, ["load_audio"])
    with on_another_node(tmp_path / "build") as theirs:
        silent_for(theirs, hours * 3600)
        prep.run(pipeline, workers=0)
        assert (theirs / "pack").exists() == is_kept


@pytest.mark.parametrize("alone", [True, False], ids=["gc waits for a build", "a build waits for gc"])
def test_builds_and_maintenance_wait_for_each_other(tmp_path, monkeypatch, alone):
    monkeypatch.setattr(locking, "HEARTBEAT_SECONDS", 0.02)
    entered, waiting = threading.Event(), threading.Event()
    monkeypatch.setattr(time, "sleep", lambda seconds: waiting.set() or entered.wait(seconds))

    def enter():
        with working_in(tmp_path, alone):
            entered.set()

    with on_another_node(tmp_path, not alone) as theirs:
        (thread := threading.Thread(target=enter, daemon=True)).start()
        assert waiting.wait(60)
        assert not entered.is_set()
        assert (theirs / "pack").exists()
    thread.join(60)
    assert entered.is_set()


def test_gc_clears_what_a_silent_node_left(tmp_path):
    with on_another_node(tmp_path) as theirs:
        silent_for(theirs, 150)
        with working_in(tmp_path, alone=True) as ours:
            assert scratch_folders(tmp_path) == [ours]


def test_a_live_run_is_never_silent(tmp_path, monkeypatch):
    monkeypatch.setattr(locking, "HEARTBEAT_SECONDS", 0.01)
    with on_another_node(tmp_path) as theirs:
        silent_for(theirs, 10**6)
        while (theirs / "owner").stat().st_mtime < time.time() - 100:
            time.sleep(0.01)
        with working_in(tmp_path):
            assert (theirs / "pack").exists()
