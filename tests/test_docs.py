"""The manual's examples run, in order, in a copy of the checkout's pipelines and sample corpus."""

import re
import shlex
import shutil
import sys

import pytest
from corpora import ROOT
from ruamel.yaml import YAML
from typer.main import get_command
from typer.testing import CliRunner

import prep
from prep.cli import app
from prep.config.pipeline import load_pipeline
from prep.export.listed import read_exports
from prep.train.settings import TrainSettings

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
# These need a cluster, a bucket, a model or a NeMo config. Their like runs in other tests; here they are only parsed.
RUN_ELSEWHERE = re.compile(r"--executor ray|s3://|^prep (train|eval|push|pull)|build/models|Qwen/|mix\.yaml")


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in found if language in languages]


def commands(script):
    lines = (line.strip() for line in script.replace("\\\n", " ").splitlines())
    return [line for line in lines if line.startswith("prep ")]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("pipelines", "manifests"):
        shutil.copytree(ROOT / name, folder / name)
    prep.run(folder / "pipelines/av_asr.yaml", workers=0)
    return folder


@each_page
def test_commands_and_python_examples_run(page, checkout, monkeypatch):
    monkeypatch.chdir(checkout)
    for language, code in blocks(page, "sh", "python"):
        if language == "python" and not RUN_ELSEWHERE.search(code):
            exec(compile(code, page.name, "exec"), {"__name__": "__main__"})
        for line in commands(code) if language == "sh" else ():
            _, name, *arguments = shlex.split(line, comments=True)
            if RUN_ELSEWHERE.search(line):
                get_command(app).commands[name].make_context(name, arguments)
            else:
                ran = CliRunner().invoke(app, [name, *arguments], catch_exceptions=False)
                assert ran.exit_code == 0, f"{line}\n{ran.output}"


@each_page
def test_pieces_of_pipelines_are_valid(page, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    for _, text in blocks(page, "yaml"):
        piece = YAML(typ="safe").load(text)
        piece = {"stages": piece} if isinstance(piece, list) else piece
        if "apiVersion" in piece:
            continue
        YAML().dump({"splits": {"train": "train.csv"}, "stages": ["load_audio"]} | piece, tmp_path / "example.yaml")
        pipeline = load_pipeline(tmp_path / "example.yaml")
        assert len(read_exports(pipeline, tmp_path / "build")) == len(piece.get("exports", ()))
        if "train" in piece:
            pipeline.document.validate(TrainSettings, piece["train"], ["train"])


@each_page
def test_links_lead_to_files_and_headings(page):
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!https?:)(.+?)\)", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
