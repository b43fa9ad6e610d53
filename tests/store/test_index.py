"""The cache's index, against a dictionary."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import xxhash
from corpora import build, command, write_clips

from prep.io import files
from prep.store.cache import index as indexes
from prep.store.cache import runs
from prep.store.cache.index import Index, KeyProbe
from prep.store.references import pack_names

SCHEMA = pa.schema([("key", pa.binary()), ("value", pa.int64())])


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(runs, "BLOCK_ROWS", 4)


def key(number):
    return xxhash.xxh3_128_digest(str(number).encode())


def entries(numbers, key=key):
    return pa.table([[key(number) for number in numbers], list(numbers)], schema=SCHEMA)


def handle(store):
    (store / "tmp").mkdir(exist_ok=True)
    return Index(store / "index", store / "packs", store / "tmp")


def values(snapshot, numbers, key=key):
    keys = np.frombuffer(b"".join(map(key, numbers)), runs.KEY_DTYPE)
    found, probe = snapshot.find(keys, SCHEMA).entries["value"].to_pylist(), KeyProbe(snapshot)
    assert [key(number) in probe for number in numbers] == [value is not None for value in found]
    return found


def test_builds_that_add_and_merge_side_by_side_lose_nothing(tmp_path):
    def work(seed):
        rng, own = np.random.default_rng(seed), set()
        for _ in range(2):
            index, added = handle(tmp_path), set()
            before = index.snapshot()
            for _ in range(10):
                numbers = rng.integers(0, 300, 5).tolist()
                index.add(entries(numbers))
                added.update(numbers)
            assert values(index.finish(), sorted(added)) == sorted(added)
            assert all(value in (number, None) for number, value in enumerate(values(before, range(300))))
            own |= added
        return own

    with ThreadPoolExecutor(3) as pool:
        added = set().union(*pool.map(work, range(3)))
    asked = [*range(300), 7, 7]
    assert values(handle(tmp_path).snapshot(), asked) == [number if number in added else None for number in asked]
    assert len(runs.runs_in(tmp_path / "index")) < 20
    handle(tmp_path).rewrite()
    (path,) = runs.runs_in(tmp_path / "index")
    assert len(runs.Run(path)) == len(added)


def test_a_snapshot_outlives_the_runs_that_another_build_merges(tmp_path):
    for number in range(7):
        handle(tmp_path).add(entries([number]))
    snapshot = handle(tmp_path).snapshot()
    handle(tmp_path).add(entries([7]))
    handle(tmp_path).snapshot()
    assert len(runs.runs_in(tmp_path / "index")) == 1
    assert values(snapshot, range(8)) == [*range(7), None]


def test_runs_that_are_merged_away_after_the_listing_are_found(tmp_path, monkeypatch):
    for number in range(3):
        handle(tmp_path).add(entries([number]))

    def list_then_merge(folder):
        listed = runs.runs_in(folder)
        monkeypatch.setattr(indexes, "runs_in", runs.runs_in)
        handle(tmp_path).rewrite()
        return listed

    monkeypatch.setattr(indexes, "runs_in", list_then_merge)
    assert values(handle(tmp_path).snapshot(), range(3)) == [0, 1, 2]


def test_keys_that_begin_alike_or_end_in_zeros(tmp_path):
    def alike(number):
        return b"the same" + number.to_bytes(8, "little")

    handle(tmp_path).add(entries([0, 1, 2, 1, 4], alike))
    assert values(handle(tmp_path).snapshot(), range(5), alike) == [0, 1, 2, None, 4]


def test_a_look_up_reads_only_its_own_blocks_and_merges_no_large_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(indexes, "_SMALL_MERGE", 50)
    for start in range(0, 1000, 100):
        handle(tmp_path).add(entries(range(start, start + 100)))
    read, block = [], runs.Run._block
    monkeypatch.setattr(runs.Run, "_block", lambda run, number: read.append(number) or block(run, number))
    found = handle(tmp_path).snapshot(2).find(np.frombuffer(key(555) + key(-1), runs.KEY_DTYPE), SCHEMA)
    assert (found.entries["value"].to_pylist(), read) == ([555, None], [13])


def test_no_damaged_byte_changes_an_entry(tmp_path):
    handle(tmp_path).add(entries(range(9)))
    (path,) = runs.runs_in(tmp_path / "index")
    intact, snapshot, lost = path.read_bytes(), indexes.Snapshot([path], tmp_path), set()
    keys = np.frombuffer(b"".join(map(key, range(10))), runs.KEY_DTYPE)
    places = [*range(0, len(intact) - 240, 23), *range(len(intact) - 240, len(intact))]
    flipped = (intact[:at] + bytes([intact[at] ^ 1 << at % 8]) + intact[at + 1 :] for at in places)
    for data in (*flipped, *(intact[:size] for size in range(0, len(intact), 53))):
        path.unlink()
        path.write_bytes(data)
        found = snapshot.find(keys, SCHEMA).entries["value"].to_pylist()
        assert all(value in (number, None) for number, value in enumerate(found))
        assert found[9] is None
        lost.add(found.count(None) - 1)
    assert {1, 4, 9} <= lost


def test_a_store_without_hard_links(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    for number in range(9):
        handle(tmp_path).add(entries([number]))
    assert values(handle(tmp_path).snapshot(), range(9)) == list(range(9))


def as_plain_streams(store, scratch):
    """Lay the cache out as prep 0.1 does."""
    packs = shutil.copytree(store / "packs", store / "cache/packs")
    for folder in [*store.glob("cache/index/*"), store / "cache/stamps"]:
        table = pa.concat_tables(Index(folder, packs, scratch).entries())
        if folder.name != "stamps":
            sizes = {name: (packs / name).stat().st_size for name in pack_names(table)}
            table = table.replace_schema_metadata({"pack_sizes": json.dumps(sizes)})
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, table.schema) as writer:
            writer.write_table(table)
        data = stream.getvalue().to_pybytes()
        shutil.rmtree(folder)
        folder.mkdir()
        (folder / f"{xxhash.xxh3_128_hexdigest(data)}.arrow").write_bytes(data)


@pytest.mark.parametrize("first", ["run", "gc"])
def test_a_cache_of_the_earlier_layout_is_used(tmp_path, monkeypatch, first):
    monkeypatch.setattr(files, "SETTLING_NS", -1)
    rows, store = write_clips(tmp_path, 5), tmp_path / "build"
    version = build(tmp_path, rows).version
    as_plain_streams(store, tmp_path)
    if first == "gc":
        assert command("gc", store).returncode == 0
    monkeypatch.delattr(files.MediaFile, "content_hash")
    result = build(tmp_path, rows)
    assert (result.version, result.decoded["audio"]) == (version, 0)
    assert [*store.glob("cache/index/*/*.arrow"), *store.glob("cache/stamps/*.arrow")] == []
    assert not (store / "cache/packs").exists()
