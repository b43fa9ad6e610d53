"""After any series of edits, filters, pushes, pulls, exports and gcs, no byte is where it should not be.

Each clip is noise of its own, so its samples can be searched for. Which clips a version keeps is worked out here, and
not read from prep. PREP_ERASURE_EXAMPLES=500 runs it long, on new series each time.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from remote.conftest import Bucket
from store.projects import as_first_release, call

import prep

EXAMPLES = int(os.environ.get("PREP_ERASURE_EXAMPLES", "0"))
CLIPS = [np.random.default_rng(n).integers(-9000, 9000, 800 + 160 * n, np.int16) for n in range(8)]
EXPORTS = [("nemo",), ("webdataset", "--audio-format", "wav"), ("hf", "--raw")]
names = st.sampled_from(["internal", "public"])
picks = st.integers(0, 7)


def clips_in(contents):
    """The clips of which the start, the middle or the end is in any of these bytes."""
    contents = list(contents)
    return {
        number
        for number, clip in enumerate(CLIPS)
        if any(clip[at:][:12].tobytes() in data for at in (0, len(clip) // 2, -12) for data in contents)
    }


def clips_under(folder):
    return clips_in(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def write_project(folder, name, rows, shortest=0, edits=0):
    """Returns the pipeline, and the clips that it must keep. The filter comes after decoding, so all are cached."""
    for number in rows:
        if not (folder / f"{number}.wav").exists():
            soundfile.write(folder / f"{number}.wav", CLIPS[number], 16000)
    lines = [{"id": str(number), "audio": f"{number}.wav", "text": "a" + " b" * edits} for number in sorted(rows)]
    (folder / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    stages = ["load_audio", {"filter_length": {"min_seconds": (len(CLIPS[shortest]) - 80) / 16000}}]
    (folder / f"{name}.yaml").write_text(json.dumps({"splits": {"train": f"{name}.jsonl"}, "stages": stages}))
    return folder / f"{name}.yaml", {number for number in rows if number >= shortest}


FIRST = {"internal": {"rows": set(range(8))}, "public": {"rows": {1, 2, 7}, "shortest": 2}}


class Stores(RuleBasedStateMachine):
    """`build` is where pipelines run, `bucket` and `folder` are pushed to, and `pulled` is pulled into."""

    def __init__(self, s3, released):
        super().__init__()
        self.released, self.bucket = released, Bucket(s3)
        self.home = Path(tempfile.mkdtemp(prefix="erasure"))
        self.places = {"bucket": self.bucket.url} | {name: self.home / name for name in ("build", "folder", "pulled")}
        self.projects = {name: dict(options) for name, options in FIRST.items()}
        self.keeps, self.latest, self.old = {}, {}, set()
        self.versions = {place: [] for place in self.places}
        # The clips that each store may hold: those of its versions, and until a gc, of those that it had.
        self.allowed = {place: set() for place in self.places}
        self.changed = set()

    def teardown(self):
        shutil.rmtree(self.home)

    def succeed(self, *arguments):
        ran = call(*arguments)
        assert ran.exit_code == 0, ran.output
        return ran.stdout

    def arrive(self, place, version):
        self.versions[place] += [] if version in self.versions[place] else [version]
        self.allowed[place] |= self.keeps[version]
        self.changed.add(place)

    def pick(self, place, number):
        """Small numbers give the newest."""
        return self.versions[place][-1 - number % len(self.versions[place])]

    def build(self, name, **changes):
        self.projects[name] |= changes
        pipeline, kept = write_project(self.home, name, **self.projects[name])
        self.latest[name] = version = f"{name}@{prep.run(pipeline, workers=0).version}"
        self.keeps[version] = kept
        self.arrive("build", version)
        self.allowed["build"] |= self.projects[name]["rows"]

    @initialize(from_release=st.booleans())
    def start(self, from_release):
        if from_release:
            folder, objects = self.released
            shutil.copytree(folder, self.home, dirs_exist_ok=True)
            for key, data in objects.items():
                self.bucket.put(key, data)
        for name in FIRST:
            self.build(name)
        if from_release:
            self.old = set(self.latest.values())
            # It was sent with the packs of `internal`.
            self.arrive("bucket", self.latest["public"])
            self.allowed["bucket"] |= FIRST["internal"]["rows"]

    @rule(name=names)
    def edit_text(self, name):
        self.build(name, edits=self.projects[name].get("edits", 0) + 1)

    @rule(name=names, shortest=picks)
    def filter_rows(self, name, shortest):
        self.build(name, shortest=shortest)

    @rule(name=names, clip=st.integers(0, 6))
    def add_or_remove_row(self, name, clip):
        self.build(name, rows=self.projects[name]["rows"] ^ {clip})

    @rule(clip=st.integers(0, 6))
    def withdraw_recording(self, clip):
        (self.home / f"{clip}.wav").unlink(missing_ok=True)
        for name, project in self.projects.items():
            self.build(name, rows=project["rows"] - {clip})

    @rule(number=picks, place=st.sampled_from(["bucket", "folder"]))
    def push(self, number, place):
        version = self.pick("build", number)
        self.succeed("push", version, self.places[place], "--store", self.places["build"])
        self.arrive(place, version)

    @rule(number=picks, place=st.sampled_from(["bucket", "folder"]))
    def pull(self, number, place):
        if self.versions[place]:
            version = self.pick(place, number)
            self.succeed("pull", self.places[place], version, "--store", self.places["pulled"])
            self.arrive("pulled", version)

    @rule(number=picks, place=st.sampled_from(["build", "pulled"]), form=st.sampled_from([None, *EXPORTS]))
    def copy_out(self, number, place, form):
        """An export, or with no `form` a push to a new folder, has exactly the version's clips."""
        if not self.versions[place]:
            return
        version, out = self.pick(place, number), self.home / "out"
        command = ("export", version, out, "--workers", 0, "--format", *form) if form else ("push", version, out)
        self.succeed(*command, "--store", self.places[place])
        assert clips_under(out) == self.keeps[version], f"{command[0]} of {version}"
        if not form:
            self.check_reads(out.rename(self.home / "moved"), version)
        shutil.rmtree(out if form else self.home / "moved")

    @rule(place=st.sampled_from(["bucket", "build", "folder", "pulled"]), how=st.sampled_from(["last", "one", "none"]))
    def gc(self, place, how):
        if not self.versions[place]:
            return
        oldest = self.versions[place][0]
        if how == "one" and len(self.versions[place]) == 1:
            how = "none"
        options = {"last": ("--keep-last", 1), "one": ("--delete", oldest), "none": ()}[how]
        deleted = json.loads(self.succeed("gc", self.places[place], *options, "--json"))["deleted"]
        assert how == "last" or deleted == [oldest] * (how == "one")
        self.versions[place] = [version for version in self.versions[place] if version not in deleted]
        assert self.versions[place]
        self.allowed[place] = set().union(*(self.keeps[version] for version in self.versions[place]))
        self.changed.add(place)
        if place == "build":
            self.old.clear()

    def check_reads(self, where, version):
        rows = prep.load(where)["train"]
        assert rows["id"] == [str(number) for number in sorted(self.keeps[version])]
        for row in rows:
            assert np.array_equal(row["audio"] * 32768, CLIPS[int(row["id"])])

    @invariant()
    def only_kept_rows_and_all_of_them(self):
        while self.changed:
            store = self.places[place := self.changed.pop()]
            listed = json.loads(self.succeed("versions", store, "--json"))["versions"]
            assert {f"{one['name']}@{one['version']}" for one in listed} == set(self.versions[place])
            if place == "bucket":
                found, store = clips_in(map(self.bucket.get, self.bucket.names())), self.home / "check"
                for version in self.versions[place]:
                    self.succeed("pull", self.bucket.url, version, "--store", store)
            else:
                found = clips_under(store)
            assert found <= self.allowed[place], f"{place} holds the clips {found - self.allowed[place]}"
            for version in self.versions[place]:
                assert found >= self.keeps[version]
                folder = store / "versions" / version.replace("@", "/")
                self.check_reads(folder, version)
                # What the first release built shares its packs until a gc.
                if not (place == "build" and version in self.old):
                    extra = clips_under(folder) - self.keeps[version]
                    assert not extra, f"the folder of {version} in {place} holds the clips {extra}"
            shutil.rmtree(self.home / "check", ignore_errors=True)


@pytest.fixture(scope="module")
def kept():
    return {}


@pytest.fixture
def machine(server, bucket, kept, tmp_path_factory):
    """Makes a `Stores`, which may start from a store and a bucket that the first release wrote."""
    if not kept:
        folder = tmp_path_factory.mktemp("released")
        for name, options in FIRST.items():
            write_project(folder, name, **options)
        script = "import prep\nfor name in ('internal', 'public'): built = prep.run(name + '.yaml', workers=0)\n"
        as_first_release(f"{script}prep.push(built, {bucket.url!r})", folder, tmp_path_factory.mktemp("code"))
        kept["released"] = folder, {name: bucket.get(name) for name in bucket.names()}
    return lambda: Stores(server[0], kept["released"])


@pytest.mark.timeout(0 if EXAMPLES else 240)
def test_any_series_of_changes(machine):
    quick = {"max_examples": 3, "stateful_step_count": 12, "derandomize": True, "phases": [Phase.generate]}
    chosen = {"max_examples": EXAMPLES, "stateful_step_count": 30} if EXAMPLES else quick
    options = settings(deadline=None, database=None, suppress_health_check=list(HealthCheck), **chosen)
    run_state_machine_as_test(machine, settings=options)


def withdraw_everywhere(stores, from_release):
    steps = [("start", from_release), ("push", 1, "bucket"), ("push", 1, "folder"), ("pull", 0, "bucket")]
    steps += [("withdraw_recording", 3), ("push", 0, "bucket"), ("push", 0, "folder"), ("pull", 0, "folder")]
    steps += [("gc", place, "last") for place in ("bucket", "build", "folder")] + [("gc", "pulled", "one")]
    try:
        for name, *arguments in steps:
            getattr(stores, name)(*arguments)
            stores.only_kept_rows_and_all_of_them()
    finally:
        stores.teardown()


def test_a_withdrawn_recording_leaves_every_store(machine):
    withdraw_everywhere(stores := machine(), from_release=True)
    assert not [place for place, allowed in stores.allowed.items() if 3 in allowed]


def test_the_search_finds_what_a_broken_gc_leaves(machine, monkeypatch):
    monkeypatch.setattr("prep.store.gc.bucket.partly_used", lambda *_: set())
    with pytest.raises(AssertionError, match=r"bucket holds the clips \{3\}"):
        withdraw_everywhere(machine(), from_release=False)
