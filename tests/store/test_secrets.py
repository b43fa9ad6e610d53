"""No secret is stored or printed. These tests search every byte that is written."""

import json
import shlex

import pytest
from corpora import rejected
from store.projects import as_first_release, call, call_json, edit, project, run

import prep
from prep.config.locate import find_version
from prep.core.redaction import redacted, without_secret_options
from prep.store.drafts import render_manifest
from prep.store.versions import Version
from prep.text.tokenizers import load_tokenizer

SECRET = "s3cr3t-0pen-sesame"
OWN_STAGES = """
import pyarrow as pa
from pydantic import Field, SecretStr

import prep


class Ask(prep.RowExtractor):
    version = 1
    measurements = {"answer": pa.int64()}
    api_key: str
    login: SecretStr = Field(exclude=True)
    headers: dict[str, str] = {}
    endpoint: str = ""
    pad_token: str = "<pad>"

    def inputs(self):
        return ["id"]

    def extract(self, values):
        if values["id"] == "clip0":
            raise prep.Unreadable("refused", f"{self.api_key} {self.login.get_secret_value()} {self.headers}")
        return prep.Extracted(None, {"answer": 1})


class Tell(prep.Stage):
    password: str
    fail: bool = False

    def run(self, rows):
        if self.fail:
            raise prep.PrepError(f"{self.password} is wrong")
        files = {"me.json": self.model_dump_json().encode()}
        return prep.Outcome(notes=[f"Signed in with {self.password}."], files=files)
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def holders(tmp_path):
    """The files outside the project's folder that hold any part of the secret."""
    files = [path for path in tmp_path.rglob("*") if path.is_file() and not path.is_relative_to(tmp_path / "a")]
    assert any(path.name == "version.json" for path in files)
    return [path for path in files if b"sesame" in path.read_bytes()]


def with_tokenizer(tmp_path, options):
    from transformers import BertTokenizer

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "clip", ",", "!", "0", "1", "2"]
    BertTokenizer({token: index for index, token in enumerate(tokens)}).save_pretrained(tmp_path / "a/bert")
    return project(tmp_path / "a", stages=["load_audio", {"tokenize": {"vocab": "bert", "options": options}}])


@pytest.mark.parametrize(
    "options",
    [
        {"token": SECRET},
        {"use_auth_token": SECRET},
        {"proxies": {"https": f"http://me:{SECRET}@127.0.0.1:9"}},
        {"headers": {"Authorization": f"Bearer {SECRET}"}},
    ],
)
def test_a_tokenizers_options(tmp_path, options):
    file = with_tokenizer(tmp_path, {"pad_token": "[MASK]", **options})
    first = run(file)
    prep.export_version(file, tmp_path / "out", workers=0)
    assert Version.open(first.path).info["pipeline"]["stages"][1]["tokenize"]["options"]["pad_token"] == "[MASK]"
    file.write_text(file.read_text().replace("0pen", "other"))
    assert find_version(file, must_be_current=True).id == run(file).version == first.version
    assert run(file, overrides={"tokenize.options.token": SECRET}).version == first.version
    assert holders(tmp_path) == []


def test_the_options_of_a_users_stages(tmp_path):
    ask = {
        "api_key": f"1{SECRET}",
        "login": f"2{SECRET}"[::-1] + SECRET,
        "headers": {"X-Api-Key": f"3{SECRET}"},
        "endpoint": f"https://me:{SECRET}@localhost/ask",
    }
    stages = [{"secret_stages:Ask": ask}, {"secret_stages:Tell": {"password": f"4{SECRET}"}}]
    file = project(tmp_path / "a", stages=stages, max_unreadable=1)
    file.with_name("secret_stages.py").write_text(OWN_STAGES)
    first = run(file)
    assert rejected(first)["clip0"]["detail"].endswith(": *** *** {'X-Api-Key': '***'}")
    assert "Signed in with ***." in first.notes
    assert run(file, overrides={"secret_stages:Ask.api_key": "another"}).computed == {"secret_stages:Ask": 0}
    run(file, overrides={"secret_stages:Ask.login": "another"})
    assert holders(tmp_path) == []
    file.write_text(file.read_text().replace("0pen", "other"))
    assert find_version(file, must_be_current=True).id == run(file).version == first.version
    assert holders(tmp_path) == []
    for overrides in ({"stages.1.fail": True}, {"stages.0.login": [SECRET]}, {"stages.1.password": {"a": SECRET}}):
        with pytest.raises(prep.PrepError) as caught:
            run(file, overrides=overrides)
        assert "sesame" not in str(caught.value)


@pytest.mark.parametrize(
    "stage",
    [
        f"tokenize: {{options: {{token: {SECRET}, token: {SECRET}}}}}",
        f"tokenize: [{{options: {{token: {SECRET}}}}}]",
        f"tokenize: {{options: {{token: {SECRET}}}}}",
        f"tokenize: {{token: {SECRET}}}",
    ],
)
def test_a_mistake_beside_a_secret(tmp_path, stage):
    (tmp_path / "pipeline.yaml").write_text(f"splits: {{train: a.csv}}\nstages:\n  - {stage}\n")
    with pytest.raises(prep.PrepError, match=r"pipeline\.yaml:3") as caught:
        run(tmp_path / "pipeline.yaml")
    assert "sesame" not in str(caught.value)


@pytest.mark.parametrize("allowed", [True, False])
def test_commands_in_a_manifest(tmp_path, monkeypatch, allowed):
    monkeypatch.setenv("CORPUS_PASSWORD", SECRET)
    # `:` ignores its arguments, so nothing is fetched.
    written = [f'-H "Authorization: Bearer {SECRET}"', f"-u me:{SECRET}", f"--password={SECRET}"]
    written += [f"'https://localhost/a?token={SECRET}'"]
    looked_up = ['-H "Authorization: Bearer $CORPUS_PASSWORD"', '"https://me:${PASS}@localhost/a?x=1&token=$TOKEN"']
    clip = shlex.quote(str(tmp_path / "a/0.wav"))
    lines = [f": curl {arguments}; cat {clip}" for arguments in written + looked_up]
    lines += ["echo $CORPUS_PASSWORD >&2; false", f"cat {clip}"]
    file = project(tmp_path / "a", splits={"train": {"path": "wav.scp", "allow_commands": allowed}}, max_unreadable=1)
    file.with_name("wav.scp").write_text("".join(f"u{number} {line} |\n" for number, line in enumerate(lines)))
    reasons = {name: row["reason"] for name, row in rejected(run(file)).items()}
    if allowed:
        assert reasons.pop("u6")
        assert reasons == dict.fromkeys(["u0", "u1", "u2", "u3"], "has_credentials")
    assert holders(tmp_path) == []


def test_an_input_cfg_that_fills_a_path_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", SECRET)
    file = project(tmp_path / "a", splits={"train": "input.yaml"})
    for path in ("https://me:${oc.env:HF_TOKEN}@localhost/a.json", "/${oc.env:HF_TOKEN}/a.json"):
        file.with_name("input.yaml").write_text(f"input_cfg:\n- {{type: nemo, manifest_filepath: '{path}'}}\n")
        with pytest.raises(prep.PrepError, match=r"a\.json") as caught:
            run(file)
        assert "sesame" not in str(caught.value)


def test_a_version_that_holds_a_token_already(tmp_path):
    file = with_tokenizer(tmp_path, {"token": SECRET})
    old = Version.open(run(file).path)
    info = json.loads(json.dumps(old.info))
    info["pipeline"]["stages"][1]["tokenize"]["options"] = {"token": SECRET}
    (old.path / "version.json").write_bytes(render_manifest(info))
    new = run(file, overrides={"load_audio.sample_rate": 8000})
    assert list(call_json("diff", old.path, new.path)["settings"]) == ["load_audio.sample_rate"]
    prep.export_version(old, tmp_path / "out", workers=0)
    assert holders(tmp_path) == [old.path / "version.json"]
    assert run(file).path == old.path
    assert holders(tmp_path) == []
    assert call("verify", old.path).exit_code == 0


def test_a_tokenizer_that_the_first_release_saved_with_a_token(tmp_path):
    file = with_tokenizer(tmp_path, {"use_auth_token": SECRET})
    as_first_release("prep.run('pipeline.yaml', workers=0)", file.parent, tmp_path / "a/code")
    old = find_version(file, must_be_current=True)
    assert {path.name for path in holders(tmp_path)} == {"version.json", "tokenizer_config.json", "tokenizer.json"}
    prep.export_version(file, tmp_path / "out", workers=0)
    assert load_tokenizer(tmp_path / "out").tokens[:-1] == load_tokenizer(old.path).tokens[:-1]
    assert run(file).version != old.id
    assert "sesame" not in call("diff", file).stdout
    call("gc", file, "--keep-last", 1)
    assert holders(tmp_path) == []


def test_what_is_no_secret():
    options = {
        **{f"{name}_token": token for name, token in (("pad", "[PAD]"), ("unk", "unknown"), ("eos", "<|endoftext|>"))},
        "tokens": ["<noise>", "password"],
        "token": "<laughter>",
        "use_auth_token": True,
        "max_tokens": 100,
        "sort_key": "speaker_identifier_2",
        "password_column": "pw",
        "replace": {"password": "pass word", "secret": "hidden"},
        "path": "abfss://box@account.dfs.core.windows.net/a",
    }
    assert without_secret_options(options) == options
    for text in (
        "sox -u a:b.wav -t wav -",
        "the token: is unknown",
        "flac -cds token=a/secret.flac",
        "cookie.wav: gone",
    ):
        assert redacted(text) == text


def test_an_option_that_names_a_column_is_no_secret_and_is_part_of_the_key(tmp_path):
    file = project(tmp_path / "a")
    (file.parent / "keyed.py").write_text(
        "import prep, pyarrow as pa\n"
        "class Keyed(prep.RowExtractor):\n"
        "    version = 1\n"
        "    measurements = {'letters': pa.int32()}\n"
        "    client_key: str\n"
        "    def inputs(self): return ['audio']\n"
        "    def extract(self, values): return prep.Extracted(None, {'letters': len(self.client_key)})\n"
    )
    for column in ("speaker", "client_id"):
        edit(file, stages=["load_audio", {"keyed:Keyed": {"client_key": column}}])
        assert prep.load(run(file), details=True)["train"]["letters"][0] == len(column)
