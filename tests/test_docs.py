"""The manual's examples run, in order, in a copy of the checkout's pipelines and sample corpus."""

import json
import re
import shlex
import shutil
import sys

import pytest
import sentencepiece
from corpora import ROOT
from manual import blocks, commands, typed
from ruamel.yaml import YAML
from tiny_models import TINY
from typer.main import get_command

import prep
from prep.cli import app
from prep.config.pipeline import load_pipeline
from prep.export.listed import read_exports
from prep.train.settings import TrainSettings

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
# tests/cluster, tests/remote, tests/train and tests/explore have the cluster, bucket, models and browser for these.
RUN_ELSEWHERE = re.compile(r"--executor ray|s3://|from_pretrained|--batch-duration auto|^prep explore")
# What takes the place of a download, or of minutes of training.
STAND_INS = {
    "Qwen/Qwen3-1.7B": "tokenizer.model",
    "^prep train$": "prep train --set=train.objective=ctc",
    "^prep train": "prep train --workers=0 --set=train.steps=1 --set=train.batch_seconds=4 --set=train.model=null "
    + shlex.quote(f"--set=train.config={json.dumps(TINY)}"),
}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """With the files that docs/buckets.md expects a user of NeMo to have."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("pipelines", "manifests"):
        shutil.copytree(ROOT / name, folder / name)
    prep.run(folder / "pipelines/av_asr.yaml", workers=0)

    texts = [path.read_text().strip() for path in sorted(folder.glob("manifests/sample/text/*.txt"))]
    rows = [{"audio_filepath": "a.wav", "duration": len(text) / 10, "text": text} for text in texts]
    (folder / "speech.json").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "mix.yaml").write_text("- {type: nemo, manifest_filepath: speech.json}")
    shutil.copy(folder / "speech.json", folder / "train.json")
    (folder / "stock.yaml").write_text("model:\n  tokenizer: {dir: .}\n  train_ds:\n    batch_duration: 1200\n")
    pieces = {"model_prefix": folder / "tokenizer", "model_type": "char", "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(texts), **pieces)
    return folder


# The recipes start from data of their own, in test_recipes.py and remote/test_handover_recipe.py.
@pytest.mark.parametrize("page", [page for page in PAGES if page.stem != "recipes"], ids=lambda page: page.name)
def test_commands_and_python_examples_run(page, checkout, monkeypatch):
    monkeypatch.chdir(checkout)
    (checkout / "pipeline.yaml").unlink(missing_ok=True)
    for language, code in blocks(page, "sh", "python"):
        if language == "python" and not RUN_ELSEWHERE.search(code):
            exec(compile(code, page.name, "exec"), {"__name__": "__main__"})
        for line in commands(code) if language == "sh" else ():
            if RUN_ELSEWHERE.search(line):
                _, name, *arguments = shlex.split(line)
                get_command(app).commands[name].make_context(name, arguments)
                continue
            for pattern, stand_in in STAND_INS.items():
                line = re.sub(pattern, stand_in, line)
            typed(line.removeprefix("prep "))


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


def test_every_reference_page_starts_with_an_example():
    references = [page for page in PAGES if page.stem not in ("recipes", "architecture", "performance")]
    assert [page.name for page in references if "```" not in page.read_text().partition("\n## ")[0]] == []


def test_the_table_of_stages_has_every_stage():
    table = (ROOT / "docs/pipelines.md").read_text().split("\n## Stages\n")[1].split("\n## ")[0]
    assert set(re.findall(r"`(\w+)`", table)) == set(re.findall(r"^(\w+): ", typed("stages"), re.MULTILINE))
