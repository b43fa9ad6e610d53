"""The public names: lazy, typed and documented."""

import inspect
import re
import subprocess
import sys
from functools import reduce

from corpora import ROOT

import prep
import prep.train

NAMES = [
    *(f"prep.{name}" for name in prep.__all__ if name != "train"),
    *(f"prep.train.{n}" for n in prep.train.__all__),
]


def test_the_reference_has_every_name_and_its_real_parameters():
    listed = dict(re.findall(r"^\| `(prep[\w.]+)(?:\((.*?)\))?`", (ROOT / "docs/api.md").read_text(), re.MULTILINE))
    assert sorted(listed) == sorted(NAMES)
    for name, written in listed.items():
        value = reduce(getattr, name.split(".")[1:], prep)
        if written:
            given, real = written.replace("*", "").split(", "), list(inspect.signature(value).parameters)
            assert given == [each for each in real if each in given], name


def test_importing_the_package_imports_none_of_them():
    script = "import sys, prep; prep.train; print({'numpy', 'pyarrow', 'pydantic', 'torch'} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout == "set()\n"


def test_mypy_sees_their_types(tmp_path):
    asked = [*(name for name in NAMES if name != "prep.PipelinePath"), "prep.run({}).path", "path"]
    lines = ["import prep", "path: prep.PipelinePath", *(f"reveal_type({name})" for name in asked), "prep.no_such_name"]
    (user := tmp_path / "user.py").write_text("\n".join(lines))
    # Following every import would take a minute, so mypy gets just the modules that define the names.
    stubs = [ROOT / "prep/__init__.pyi", ROOT / "prep/train/__init__.pyi"]
    homes = {
        stub.parent / f"{module.replace('.', '/')}.py"
        for stub in stubs
        for module in re.findall(r"from \.(\w\S*)", stub.read_text())
    }
    homes.add(ROOT / "prep/models/group_norm.py")
    options = ["--config-file=", "--follow-imports=skip", "--no-site-packages", "--cache-dir=/dev/null"]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *options, user, *stubs, *homes], capture_output=True, text=True, check=False
    )
    revealed = dict(zip(asked, re.findall(r'user\.py:\d+: note: Revealed type is "(.*)"', done.stdout), strict=True))
    assert (revealed.pop("path"), revealed.pop("prep.run({}).path")) == ("pathlib.Path", "pathlib.Path")
    assert [name for name, kind in revealed.items() if not kind.startswith(("def (", "def [", "Overload("))] == []
    assert 'has no attribute "no_such_name"' in done.stdout
