"""`${...}` in NeMo's files gives what OmegaConf gives for the whole file, and runs no resolver."""

import pytest
from omegaconf import OmegaConf

from prep.core.errors import PrepError
from prep.core.interpolation import References, Unresolved
from prep.core.yaml_files import parse_yaml
from prep.sources.toolkits.nemo_input_cfg import read_input_cfg

CONFIG = """
root: /data
nothing: null
unset: ???
roots: [/a, '${root}/b']
places: {dev: '${root}/dev', all: '${roots}'}
alias: ${places}
unused: ${multiply:2,3}
entries:
- {name: en, value: '%s'}
"""


def resolve(reference):
    document = parse_yaml(CONFIG % reference, "c.yaml")
    return References(document).resolve(document["entries"][0], "value")


@pytest.mark.parametrize(
    "reference",
    [
        *("${root}/a_{0..3}.tar", "${ root }", "${.name}", "${...root}", "${roots[1]}:${roots.0}", "${nothing}"),
        *("${roots}", "${alias.dev}", "${places.dev} ${places.all[1]}", "${entries[0].name}"),
        *("${oc.env:PREP_SET}/a", "${oc.env:PREP_UNSET,${root}}", '${oc.env:PREP_UNSET,"a, b"}'),
    ],
)
def test_references_mean_what_they_do_in_nemo(reference, monkeypatch):
    monkeypatch.setenv("PREP_SET", "/from/${root}")
    assert resolve(reference) == OmegaConf.create(CONFIG % reference).entries[0].value


@pytest.mark.parametrize(
    "reference", ["${gone}", "${unset}", "${nothing}/a", "${.value}", "${roots[2]}", "${oc.env:PREP_UNSET}"]
)
def test_a_reference_to_nothing_is_an_error(reference):
    with pytest.raises(Unresolved, match="has no value"):
        resolve(reference)


@pytest.mark.parametrize("reference", ["${en:1}", "${ en :1}", "${${.name}:1}", "${oc.env:X,${en:1}}", "${unused}"])
@pytest.mark.filterwarnings("ignore:register_new_resolver")
def test_no_resolver_runs(reference):
    calls = []
    register = getattr(OmegaConf, "register_new_resolver", None) or OmegaConf.register_resolver
    register("en", calls.append, replace=True)
    try:
        with pytest.raises(Unresolved, match="runs no other resolver"):
            resolve(reference)
    finally:
        OmegaConf.clear_resolver("en")
    assert not calls


def test_an_input_cfg_may_refer_to_lists(tmp_path):
    (path := tmp_path / "c.yaml").write_text(
        "files: [a.json, b.json]\nsets: [{manifest_filepath: '${files}'}]\ntrain_ds:\n  input_cfg: ${sets}\n"
        "test_ds:\n  manifest_filepath: ${oc.env:PREP_UNSET\n"
    )
    assert [leaf.options["manifest_filepath"] for leaf in read_input_cfg(path)] == [["a.json", "b.json"]]
    with pytest.raises(PrepError, match=r"c\.yaml:6: .*cannot parse"):
        read_input_cfg(path, "test")
