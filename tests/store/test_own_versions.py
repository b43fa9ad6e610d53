"""A pipeline file names its own versions, and no other's."""

import shutil
import warnings

import pytest
from corpora import write_clips, write_pipeline
from store.projects import LONG_ONLY, as_first_release, call, call_json, edit, exported, ids, listed, project, run

import prep
from prep.config.locate import OutOfDate, find_model, model_home, note_training
from prep.store.versions import Version

TWO = (("public", 0), ("private", 7))


@pytest.fixture(params=[None, "corpus"])
def two(tmp_path, request):
    """Both have run, the private one last."""
    public, private = (project(tmp_path / "p" / name, first, name=request.param) for name, first in TWO)
    return public, private, run(public), run(private)


def test_each_file_names_its_own_rows(two, tmp_path):
    public, private, first, second = two
    assert first.name == second.name
    assert (ids(public), ids(private)) == ([0, 1, 2], [7, 8, 9])
    assert exported(public, tmp_path / "out") == [0, 1, 2]
    assert ids(f"{public}@latest") == [0, 1, 2]
    assert (listed(public), listed(private)) == ([first.version], [second.version])
    assert call_json("verify", public)["path"] == str(first.path)
    assert first.version in call("report", public).stdout
    with pytest.raises(prep.PrepError, match=r"built by .*private"):
        prep.load(f"{public}@{second.version}")


def test_a_shared_name_alone_is_not_exported(two, tmp_path):
    first = two[2]
    name = tmp_path / "p/build" / f"{first.name}@latest"
    with pytest.raises(prep.PrepError, match=r"private.* and .*public"):
        exported(name, tmp_path / "out")
    with pytest.warns(OutOfDate, match="whichever ran last"):
        assert ids(name) == [7, 8, 9]
    assert exported(name.with_name(f"{first.name}@{first.version}"), tmp_path / "out") == [0, 1, 2]
    assert "from " in call("versions", name.parent).stdout


def test_keep_last_and_diff_count_each_file_apart(two, tmp_path):
    public, private, first, second = two
    assert call_json("gc", tmp_path / "p/build", "--keep-last", 1)["deleted"] == []
    with pytest.raises(prep.PrepError, match="No version was made before"):
        call("diff", private)
    newer = [run(file, overrides={"stages": ["load_audio", LONG_ONLY]}) for file in (private, public)]
    names = [f"{first.name}@{result.version}" for result in (first, second, *newer)]
    assert call_json("diff", public)["versions"] == call_json("diff", newer[1].path)["versions"] == names[::3]
    assert call_json("gc", public, "--keep-last", 1)["deleted"] == names[:1]
    assert call_json("gc", tmp_path / "p/build", "--keep-last", 1)["deleted"] == names[1:2]


def test_a_tag_is_not_taken_from_another_file(two):
    public, private, *_ = two
    call("tag", public, "v1")
    assert ids(f"{public}@v1") == [0, 1, 2]
    with pytest.raises(prep.PrepError, match="no version of"):
        prep.load(f"{private}@v1")
    with pytest.raises(prep.PrepError, match="Choose another tag"):
        call("tag", private, "v1", "--move")


def test_each_file_has_its_own_model_folder(two, tmp_path):
    public, private, first, second = two
    homes = []
    for file, result in ((public, first), (private, second)):
        homes.append(model_home(tmp_path / "p/build", result.name, file))
        note_training(file, Version.open(result.path), homes[-1])
        if file == private:
            with pytest.raises(prep.PrepError, match="No model has been trained"):
                find_model(file, Version.open(result.path))
        homes[-1].mkdir(parents=True)
    assert homes[0] == tmp_path / "p/build/models" / first.name != homes[1]
    for home, file, result in zip(homes, (public, private), (first, second), strict=True):
        assert find_model(file, Version.open(result.path)) == find_model(result.path, Version.open(result.path)) == home


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_the_whole_project_moves(two, tmp_path, move):
    move(tmp_path / "p", tmp_path / "q")
    assert exported(tmp_path / "q/public/pipeline.yaml", tmp_path / "out") == [0, 1, 2]
    assert not run(tmp_path / "q/private/pipeline.yaml").new
    assert listed(tmp_path / "q/private/pipeline.yaml") == [two[3].version]


def test_a_file_is_renamed_or_moves_away_from_its_store(tmp_path):
    file = project(tmp_path / "a", name="corpus", output=tmp_path / "store")
    run(file)
    file = file.rename(file.with_name("asr.yaml"))
    assert exported(file, tmp_path / "one") == [0, 1, 2]
    file = (tmp_path / "a").rename(tmp_path / "b") / "asr.yaml"
    assert exported(file, tmp_path / "two") == [0, 1, 2]


def test_a_file_that_never_ran_names_nothing(tmp_path):
    public, private = (project(tmp_path / name, first) for name, first in TWO)
    run(private)
    copy = shutil.copy(private, tmp_path / "private/copy.yaml")
    edit(copy, name="pipeline", stages=["load_audio", LONG_ONLY])
    for file in (public, copy):
        with pytest.raises(prep.PrepError, match="has built no version"):
            prep.load(file)
    assert ids(run(copy)) == ids(copy) == [9]
    assert ids(private) == [7, 8, 9]
    for gone in (private, public.with_name("train.jsonl")):
        gone.unlink()
        with pytest.raises(prep.PrepError, match="has built no version"):
            prep.load(public)


def test_two_files_share_a_version_of_the_same_content(tmp_path):
    one, other = project(tmp_path / "a"), project(tmp_path / "b")
    shared = run(one)
    assert run(other).path == shared.path
    edit(one, stages=["load_audio", LONG_ONLY])
    run(one)
    assert call_json("gc", one, "--keep-last", 1)["deleted"] == []
    assert ids(other) == [0, 1, 2]


def test_init_on_two_corpora_with_one_folder_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, first in TWO:
        folder = tmp_path / name / "corpus"
        write_pipeline(folder, write_clips(folder, 3, first=first)).unlink()
        call("init", folder, "--out", tmp_path / name)
        run(tmp_path / name / "pipeline.yaml", output="build")
    rows = prep.load("public/pipeline.yaml", store="build")
    assert sorted(name for split in rows.values() for name in split["id"]) == ["clip0", "clip1", "clip2"]


@pytest.fixture(scope="module")
def released_project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    stages = ["clean_text", "load_audio", "log_mel", "tokenize", "filter_length", {"estimate_buckets": {"buckets": 1}}]
    for name, first in TWO:
        project(folder / "p" / name, first, stages=stages)
    script = (
        "prep.run('public/pipeline.yaml', workers=0, overrides={'filter_length.min_seconds': 0.51});"
        "[prep.run(f'{name}/pipeline.yaml', workers=0) for name in ('public', 'private')]"
    )
    as_first_release(script, folder / "p", tmp_path_factory.mktemp("released"))
    assert not list(folder.glob("p/build/versions/*/pipelines"))
    return folder / "p"


def test_a_store_of_the_first_release(released_project, tmp_path):
    for copied in (False, True):
        folder = shutil.copytree(released_project, tmp_path / "copy") if copied else released_project
        public, private = (folder / name / "pipeline.yaml" for name, _ in TWO)
        with warnings.catch_warnings(action="error", category=OutOfDate):
            assert (ids(public), ids(private)) == ([0, 1, 2], [7, 8, 9])
        assert exported(public, tmp_path / f"out{copied}") == [0, 1, 2]
        older, newer = listed(public)
        assert call_json("gc", folder / "build", "--keep-last", 1, "--dry-run")["deleted"] == [f"pipeline@{older}"]

    edit(public, stages=["load_audio", LONG_ONLY])
    with pytest.raises(prep.PrepError, match="has changed since it was run"):
        exported(public, tmp_path / "stale")
    newest = run(public).version
    assert listed(public) == [older, newer, newest]
    assert len(call_json("gc", folder / "build", "--keep-last", 1)["deleted"]) == 2
    assert (ids(public), ids(private)) == ([2], [7, 8, 9])


def test_versions_with_no_record_after_a_move(tmp_path):
    files = [project(tmp_path / "p" / name, first, name="corpus") for name, first in TWO]
    files.append(shutil.copy(files[0], files[0].with_name("long.yaml")))
    edit(files[2], stages=["load_audio", LONG_ONLY])
    for file in files:
        run(file)
    shutil.rmtree(tmp_path / "p/build/versions/corpus/pipelines")
    moved = (tmp_path / "p").rename(tmp_path / "q")
    assert call_json("gc", moved / "build", "--keep-last", 1)["deleted"] == []
    assert [ids(moved / file.relative_to(tmp_path / "p")) for file in files] == [[0, 1, 2], [7, 8, 9], [2]]


def test_a_version_with_no_record_whose_corpus_was_moved(tmp_path):
    file = project(tmp_path / "a")
    run(file)
    shutil.rmtree(tmp_path / "build/versions/pipeline/pipelines")
    file.with_name("train.jsonl").rename(file.with_name("all.jsonl"))
    edit(file, splits={"train": "all.jsonl"})
    with pytest.warns(OutOfDate, match="other sources"):
        assert ids(file) == [0, 1, 2]
    assert not run(file).new
    assert exported(file, tmp_path / "out") == [0, 1, 2]


def test_a_link_beside_a_file_is_that_file(tmp_path):
    file = project(tmp_path / "a", name="corpus")
    file.with_name("current.yaml").symlink_to(file.name)
    run(file.with_name("current.yaml"))
    assert ids(file) == ids(file.with_name("current.yaml")) == [0, 1, 2]


def test_another_project_takes_the_place_of_one_that_was_moved(tmp_path):
    old = run(project(tmp_path / "data"))
    moved = (tmp_path / "data").rename(tmp_path / "data_old") / "pipeline.yaml"
    file = project(tmp_path / "data", first=5)
    new = run(file)
    assert (listed(moved), listed(file)) == ([old.version], [new.version])
    call("gc", tmp_path / "build", "--keep-last", 1)
    assert (ids(moved), ids(file)) == ([0, 1, 2], [5, 6, 7])


def test_a_shared_name_is_refused_though_its_runs_left_no_record(tmp_path):
    run(project(tmp_path / "public"))
    shutil.rmtree(run(project(tmp_path / "private", first=5)).path.parent / "pipelines")
    with pytest.raises(prep.PrepError, match=r"is the name of .*private.* and .*public"):
        exported(tmp_path / "build" / "pipeline@latest", tmp_path / "out")
