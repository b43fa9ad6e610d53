"""The stage and the extractor of docs/custom-stages.md, and what editing them recomputes."""

import importlib
import json
import os
import re
import sys
import types

import numpy as np
import pytest
from corpora import ROOT, command, write_clips, write_pipeline

import prep
from prep.core.user_modules import use_folders
from prep.executors import local

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/custom-stages.md").read_text(), re.DOTALL)
CODE = "\n".join(code for code in EXAMPLES if "class Embed" not in code)
SCALED = CODE.replace(".max())", ".max()) * scale()") + "\ndef scale():\n    return FACTOR\nFACTOR = 1\n"


@pytest.fixture
def run(tmp_path, own_modules):
    """Builds with this code, and these modules beside it."""
    stages = ["load_audio", "my_stages:Peak", {"my_stages:CountWords": {"at_least": 2}}]
    pipeline = write_pipeline(tmp_path, write_clips(tmp_path, 3), stages)

    def build(code, **modules):
        for name, source in {"my_stages": code, **modules}.items():
            path = tmp_path / f"{name.replace('__', '/')}.py"
            path.parent.mkdir(exist_ok=True)
            path.write_text(source)
        result = prep.run(pipeline, workers=0)
        return result.computed["my_stages:Peak"], prep.load(result)["train"][0]

    return build


@pytest.fixture
def own_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield
    use_folders([])


def test_the_documented_classes_work(run):
    row = run(CODE)[1]
    assert (row["words"], row["peak"]) == (2, np.abs(row["audio"]).max())


@pytest.mark.parametrize(
    ("old", "new"), [("* scale()", "* scale() * 2"), ("return FACTOR", "return 2"), ("FACTOR = 1", "FACTOR = 2")]
)
def test_editing_an_extractor_or_what_it_uses_runs_it_again(run, old, new):
    before = run(SCALED)[1]["peak"]
    assert run(SCALED)[0] == 0
    computed, row = run(SCALED.replace(old, new))
    assert (computed, row["peak"]) == (3, 2 * before)


FITTED = """
import numpy as np
from prep.core.extractors import Extracted, FittedExtractor, RowExtractor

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
    assert run("# A remark.\n" + SCALED.replace("few_words", "too_few") + "def spare(): pass")[0] == 0


REACHED = {
    "a decorator's registry": """
SCALES = {}
def register(function):
    SCALES[len(SCALES)] = function
    return function
@register
def plain(): return 1
def scale(): return SCALES[0]()
""",
    "a base class's registry": """
class Scale:
    def __init_subclass__(cls): Scale.last = cls
class Plain(Scale):
    def get(self): return 1
def scale(): return Scale.last().get()
""",
    "globals": """
def plain(): return 1
def scale(): return globals()["pla" + "in"]()
""",
}


@pytest.mark.parametrize("way", REACHED)
def test_editing_what_an_extractor_reaches_without_naming_it_runs_it_again(run, way):
    code = SCALED + REACHED[way]
    before = run(code)[1]["peak"]
    computed, row = run(code.replace("return 1", "return 2"))
    assert (computed, row["peak"]) == (3, 2 * before)


@pytest.mark.parametrize(
    ("lines", "name"),
    [
        ("from gains import scale", "gains"),
        ("def scale():\n    import gains\n    return gains.scale()", "gains"),
        ("from between import scale", "gains"),
        ("from tools.gains import scale", "tools__gains"),
    ],
)
def test_editing_another_file_that_it_imports_runs_it_again(run, lines, name):
    code, helper = f"{SCALED}\n{lines}", "def scale(): return 1"
    before = run(code, between="from gains import scale", **{name: helper})[1]["peak"]
    assert run(code, **{name: f"# A remark.\n{helper}"})[0] == 0
    computed, row = run(code, **{name: helper.replace("1", "2")})
    assert (computed, row["peak"]) == (3, 2 * before)


def test_a_constant_from_the_environment_counts(tmp_path):
    code = "import os\nGAIN = int(os.environ['GAIN'])\n" + CODE.replace(".max())", ".max()) * GAIN")
    (tmp_path / "my_stages.py").write_text(code)
    pipeline = write_pipeline(tmp_path, write_clips(tmp_path, 2), ["load_audio", "my_stages:Peak"])
    peaks = []
    for gain in "12":
        ran = command("run", pipeline, "--workers=0", "--json", env=os.environ | {"GAIN": gain})
        peaks.append(prep.load(json.loads(ran.stdout)["path"])["train"][0]["peak"])
    assert peaks[1] == 2 * peaks[0]


@pytest.mark.parametrize("named", ["model/deep/weights.txt", "model"])
def test_replacing_a_file_that_an_option_names_runs_it_again(run, tmp_path, named):
    weights = tmp_path / "model/deep/weights.txt"
    weights.parent.mkdir(parents=True)
    code = CODE.replace("    version = 1", f"    version = 1\n    weights: str = {str(tmp_path / named)!r}")
    code = code.replace(".max())", f".max()) * int(Path({str(weights)!r}).read_text())")
    weights.write_text("1")
    before = run(f"from pathlib import Path\n{code}")[1]["peak"]
    weights.write_text("2")
    computed, row = run(f"from pathlib import Path\n{code}")
    assert (computed, row["peak"]) == (3, 2 * before)


def test_editing_a_notebooks_cells_runs_its_extractor_again(tmp_path, monkeypatch, own_modules):
    notebook = types.ModuleType("notebook_cells")
    monkeypatch.setitem(sys.modules, notebook.__name__, notebook)
    pipeline = write_pipeline(tmp_path, write_clips(tmp_path, 2), ["load_audio", "notebook_cells:Peak"])

    def after(cell):
        exec(cell, vars(notebook))
        result = prep.run(pipeline, workers=0)
        return result.computed["notebook_cells:Peak"], prep.load(result)["train"][0]["peak"]

    _, peak = after(SCALED)
    assert after(SCALED) == after("unrelated = 3") == (0, peak)
    assert after("FACTOR = 2") == (2, 2 * peak)
    assert after("def scale(): return 4") == (2, 4 * peak)
    assert after(SCALED.replace("* scale()", "* 8")) == (2, 8 * peak)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_each_pipeline_runs_the_code_beside_it(tmp_path, monkeypatch, own_modules, start_method):
    monkeypatch.setattr(local, "START_METHOD", start_method)
    pipelines = []
    for factor in (1, 2):
        folder = tmp_path / str(factor)
        pipelines.append(write_pipeline(folder, write_clips(folder, 1), ["load_audio", "my_stages:Peak"]))
        (folder / "my_stages.py").write_text(SCALED + "from gains import FACTOR")
        (folder / "gains.py").write_text(f"FACTOR = {factor}")
    # As if the calling script lay beside the first.
    sys.path.insert(0, str(tmp_path / "1"))
    importlib.import_module("my_stages")
    first, second, again = (prep.load(prep.run(pipelines[at], workers=1))["train"][0]["peak"] for at in (0, 1, 0))
    assert (second, again) == (2 * first, first)


def test_a_file_with_a_librarys_name_is_refused_and_the_library_stays(tmp_path, own_modules):
    (tmp_path / "json.py").write_text(CODE)
    with pytest.raises(prep.PrepError, match=r"json\.py has the same name as .*rename"):
        prep.run(write_pipeline(tmp_path, write_clips(tmp_path, 1), ["load_audio", "json:Peak"]), workers=0)
    assert sys.modules["json"] is json


GAPS = """
import prep

class Gaps(prep.Stage):
    def writes(self): return ["score", "word"]
    def run(self, rows):
        import pandas as pd
        score, word = pd.Series([1.5, None]), pd.Series(["a", pd.NA], dtype="string")
        return prep.Outcome(columns={"score": score, "word": word})
"""


def test_the_gaps_of_a_pandas_series_are_null_from_the_command_too(tmp_path, own_modules):
    (tmp_path / "my_stages.py").write_text(GAPS)
    pipeline = write_pipeline(tmp_path, write_clips(tmp_path, 2), ["my_stages:Gaps"])
    commanded = json.loads(command("run", pipeline, "--json").stdout)
    rows = prep.load(commanded["path"])["train"]
    assert (list(rows["score"]), list(rows["word"])) == ([1.5, None], ["a", None])
    assert prep.run(pipeline).version == commanded["version"]


def test_export_refuses_after_an_edit_to_a_module_that_a_stage_imports_late(tmp_path):
    (tmp_path / "my_stages.py").write_text(GAPS.replace("import pandas as pd", "import late, pandas as pd"))
    (tmp_path / "late.py").write_text("VALUE = 1")
    write_pipeline(tmp_path, write_clips(tmp_path, 2), ["load_audio", "my_stages:Gaps"])
    assert command("run", cwd=tmp_path).returncode == 0
    (tmp_path / "late.py").write_text("VALUE = 22")
    assert "late.py" in command("export", "copy", cwd=tmp_path).stderr
    assert not (tmp_path / "copy").exists()


def test_the_callers_own_modules_stay_imported(run, tmp_path):
    run(CODE)
    (tmp_path / "my_trainer.py").write_text("")
    importlib.invalidate_caches()
    trainer = importlib.import_module("my_trainer")
    run(SCALED)
    assert sys.modules.pop("my_trainer") is trainer
