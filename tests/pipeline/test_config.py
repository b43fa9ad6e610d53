"""A mistake in a pipeline file gets its line, its cause and the nearest valid name, before any work."""

import pytest
from corpora import write_clips, write_pipeline

import prep
from prep.config.pipeline import load_pipeline

HEAD = "splits:\n  train: train.jsonl\nstages:\n"


@pytest.fixture
def pipeline(tmp_path):
    return write_pipeline(tmp_path, write_clips(tmp_path, 2))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (HEAD + "  - clean_text\n  - load_audoi\n", 5, "unknown stage 'load_audoi'. Did you mean 'load_audio'?"),
        (HEAD + "  - load_audio:\n      dtype: int16\n      samplerate: 8\n", 6, "Did you mean 'sample_rate'?"),
        (HEAD + "  - load_audio: {sample_rate: fast}\n", 4, "load_audio.sample_rate: should be a valid integer"),
        (HEAD + "  - load_audio: {sample_rate: 16}\n", 4, "greater than or equal to 1000, not 16"),
        (HEAD + "  - load_audio: 16000\n", 4, "should be a valid mapping, not 16000"),
        (HEAD + "  - clean_text: {case: lowr}\n", 4, "Did you mean 'lower'?"),
        (HEAD + "  - load_audio:\n    sample_rate: 8000\n", 5, "Indent it further than 'load_audio'"),
        (HEAD + "  - load_audio:\n    tokenize:\n", 5, "Start a new stage with '- '"),
        (HEAD + "  - load_audio:{sample_rate:8000}\n", 4, "put a space after 'load_audio:'"),
        (HEAD + "  - [load_audio]\n", 4, "a stage is a name"),
        (HEAD + "  - no_such_module:Stage\n", 4, "cannot import 'no_such_module'"),
        (HEAD + "  - json:JSONDecoder: {}\n", 4, "no prep.Stage called 'JSONDecoder'"),
        (HEAD + "  - load_audio\n  - tokenize\n  - clean_text\n", 5, "Put clean_text before tokenize"),
        (HEAD + "  - filter_length: {max_tokens: 9}\n  - tokenize\n", 4, "Put tokenize before filter_length"),
        (HEAD + "  - load_audio\n  - estimate_buckets\n  - tokenize\n", 5, "Put tokenize before estimate_buckets"),
        (HEAD + "  - load_audio\n  - load_video\n", 5, "The manifests name no video"),
        (HEAD + "\t- load_audio\n", 4, "this line has a tab"),
        (HEAD + "  - load_audio\nstages: []\n", 5, 'duplicate key "stages"'),
        (HEAD + "  - load_audio\nmax_unreadable: 10\n", 5, "less than or equal to 1"),
        (HEAD + "  - load_audio\nname: ../up\n", 5, "names a folder"),
        ("name: a\nsplit:\n  train: train.jsonl\n", 2, "Did you mean 'splits'?"),
        ("splits:\n  train:\n    - train.jsonl\n    - path: a\n      rot: b\n", 5, "Did you mean 'root'?"),
        ("splits:\n  ../train: train.jsonl\n", 2, "names a folder"),
    ],
)
def test_mistakes(pipeline, text, line, words):
    pipeline.write_text(text)
    with pytest.raises(prep.PrepError) as raised:
        prep.run(pipeline)
    assert str(raised.value).startswith(f"{pipeline}:{line}: ")
    assert words in str(raised.value)
    assert not (pipeline.parent / "build").exists()


@pytest.mark.parametrize(
    ("content", "words"), [(b"", "is not a pipeline"), (b"name: a", "`splits:` is missing"), (b"a: \xe9\n", "UTF-8")]
)
def test_files_that_are_no_pipeline(pipeline, content, words):
    pipeline.write_bytes(content)
    with pytest.raises(prep.PrepError, match=words):
        prep.run(pipeline)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(pipeline, encoding):
    pipeline.write_bytes((HEAD + "  - load_audio:\n      sample_rate: '8000'\n").replace("\n", "\r\n").encode(encoding))
    assert load_pipeline(pipeline).entries[0].step.sample_rate == 8000


def test_defaults_and_paths_are_relative_to_the_file(pipeline):
    pipeline.write_text(HEAD)
    settings = load_pipeline(pipeline).settings
    assert (settings.name, settings.output, settings.max_unreadable) == ("pipeline", pipeline.parent / "build", 0.1)


@pytest.mark.parametrize(
    "key",
    [
        "load_audio.sample_rate",
        "stages.load_audio.sample_rate",
        "stages.1.sample_rate",
        "stages.1.load_audio.sample_rate",
    ],
)
@pytest.mark.parametrize("entry", ["load_audio", "load_audio:", "load_audio: {sample_rate: 4000}"])
def test_setting_a_stages_option(pipeline, key, entry):
    pipeline.write_text(f"{HEAD}  - clean_text\n  - {entry}\n")
    assert load_pipeline(pipeline, {key: 8000}).entries[1].step.sample_rate == 8000


def test_setting_other_keys(pipeline):
    settings = load_pipeline(pipeline, {"max_unreadable": 0.5, "splits.train.root": "/a", "train.steps": 3}).settings
    assert (settings.max_unreadable, settings.train) == (0.5, {"steps": 3})
    assert str(settings.splits["train"].sources[0].root) == "/a"


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("load_audio.samplerate", "Did you mean 'sample_rate'?"),
        ("load_audio.dtype", "is not a choice"),
        ("stages.load_audo.dtype", "Did you mean 'load_audio'?"),
        ("load_audo.dtype", "Did you mean 'load_audio'?"),
        ("tokenize.type", "has no stage 'tokenize'"),
        ("max_unreadble", "Did you mean 'max_unreadable'?"),
    ],
)
def test_a_mistake_in_an_override_names_it(pipeline, key, words):
    with pytest.raises(prep.PrepError) as raised:
        load_pipeline(pipeline, {key: 1})
    assert str(raised.value).startswith(f"--set {key}: ")
    assert words in str(raised.value)


def doubled(step):
    return "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {step.format(n, n + 1)}\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (doubled("[*a{0}, *a{0}]"), "more than 1,000,000 values"),
        (doubled("{{<<: *a{0}, k{1}: *a{0}}}"), "more than 1,000,000 values"),
        ("a: " + "[" * 5000 + "]" * 5000, "more than 50 levels"),
        ("a: &a [*a]", "an alias refers to itself|`splits:` is missing|unknown option"),
        ("# " + "x" * (9 << 20), "larger than the 8 MB"),
        ("name: a\nsplits:\xa0{}\nstages: []\n", "no-break space"),
    ],
    ids=["aliases", "merges", "nesting", "cycle", "size", "no-break space"],
)
def test_yaml_past_a_limit_is_refused(pipeline, text, words):
    pipeline.write_text(text)
    with pytest.raises(prep.PrepError, match=words):
        prep.run(pipeline)
