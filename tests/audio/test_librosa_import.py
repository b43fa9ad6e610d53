"""Workers never fill numba's cache together."""

import multiprocessing
import sys
import time
from types import SimpleNamespace

import pytest

from prep.core.errors import PrepError
from prep.media.audio import librosa_import


def replace_import(monkeypatch, compile_parts):
    def import_module(name):
        if name.startswith("librosa."):
            compile_parts()

    monkeypatch.setattr(librosa_import, "importlib", SimpleNamespace(import_module=import_module))
    return librosa_import.import_librosa.__wrapped__


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_one_process_goes_first_and_the_others_follow_together(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    context = multiprocessing.get_context("fork")
    compiling, compiled, followers = context.Event(), context.Event(), context.Barrier(2)

    def compile_parts():
        if compiled.is_set():
            followers.wait(30)
            return
        assert not compiling.is_set()
        compiling.set()
        time.sleep(0.5)
        compiled.set()

    load = replace_import(monkeypatch, compile_parts)
    workers = [context.Process(target=load) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0, 0]


def test_with_nowhere_to_cache_the_fix_is_named(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))

    def compile_parts():
        raise RuntimeError("cannot cache function '__o_fold': no locator available")

    with pytest.raises(PrepError, match="Set NUMBA_CACHE_DIR"):
        replace_import(monkeypatch, compile_parts)()
