"""The stage and the extractor of docs/pipelines.md, and what editing them recomputes."""

import re
import sys

import numpy as np
import pytest
from corpora import ROOT, write_clips, write_pipeline

import prep

CODE = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/pipelines.md").read_text(), re.DOTALL))
SCALED = CODE.replace(".max())", ".max()) * scale()") + "\ndef scale():\n    return FACTOR\nFACTOR = 1\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Builds with this code, imported afresh unless `stale`."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    stages = ["load_audio", "my_stages:Peak", {"my_stages:CountWords": {"at_least": 2}}]
    pipeline = write_pipeline(tmp_path, write_clips(tmp_path, 3), stages)

    def build(code, stale=False):
        (tmp_path / "my_stages.py").write_text(code)
        if not stale:
            sys.modules.pop("my_stages", None)
        result = prep.run(pipeline, workers=0)
        return result.computed["my_stages:Peak"], prep.load(result)["train"][0]

    yield build
    del sys.modules["my_stages"]


def test_the_documented_classes_work(run):
    row = run(CODE)[1]
    assert (row["words"], row["peak"]) == (2, np.abs(row["audio"]).max())


@pytest.mark.parametrize(
    ("old", "new"), [("* scale()", "* scale() * 2"), ("return FACTOR", "return 2"), ("FACTOR = 1", "FACTOR = 2")]
)
def test_editing_an_extractor_or_what_it_uses_runs_it_again(run, old, new):
    before = run(SCALED)[1]["peak"]
    assert run(SCALED.replace(old, new), stale=True)[0] == 0
    computed, row = run(SCALED.replace(old, new))
    assert (computed, row["peak"]) == (3, 2 * before)


FITTED = """
import numpy as np
from prep.stage import Extracted, FittedExtractor, RowExtractor

class First(RowExtractor):
    version = 1
    def inputs(self): return ["audio"]
    def payload_column(self): return "first"
    def extract(self, values): return Extracted(values["audio"][:1])

class Peak(FittedExtractor):
    version = 1
    learnt: int = 0
    def inputs(self): return ["audio"]
    def payload_column(self): return "peak"
    def sample(self, training): return training
    def features(self): return First()
    def fit(self, payloads): return bytes([len(payloads) * 1])
    def fitted(self, learnt): return Peak(learnt=learnt[0])
    def extract(self, values): return Extracted(np.array([self.learnt]))
"""


def test_editing_how_an_extractor_is_fitted_fits_it_again(run):
    code = CODE + FITTED
    assert run(code)[1]["peak"] == [3]
    assert run(code.replace("* 1]", "* 2]"))[1]["peak"] == [6]


def test_comments_and_other_stages_in_its_file_do_not(run):
    assert run(SCALED)[0] == 3
    assert run("# A remark.\n" + SCALED.replace("few_words", "too_few"))[0] == 0
