"""Following a report's advice as a user would: by reading its lines and their comments, and nothing else."""

import json
import re

from ruamel.yaml import YAML


def _name(stage):
    return stage if isinstance(stage, str) else next(iter(stage))


def placed_lines(fixes):
    """Each line of a report's `fixes`, with what its comment says."""
    above = None
    for line in fixes:
        if line.startswith("#"):
            above = line.strip("# :")
        else:
            yield line, (line.partition("  # ")[2] or above).lower()


def follow(pipeline, lines):
    """A copy of the pipeline file with the lines put in. `lines` has pairs of a line and its place."""
    content = json.loads(pipeline.read_text())
    stages = content["stages"]
    for line, place in lines:
        given = YAML(typ="safe").load(line)
        if isinstance(given, dict):
            assert set(given) <= set(content["splits"])
            content["splits"] |= given
            continue
        names = [_name(stage) for stage in stages]
        where, which, anchor = re.match(
            r"(in place of|before|after|at the end|at the start) ?(the \w+ )?(\w*)", place
        ).groups()
        if where.startswith("at the"):
            at = len(stages) * (where == "at the end")
        else:
            assert which or names.count(anchor) == 1, f"'{place}' is not one place among {names}"
            at = len(names) - 1 - names[::-1].index(anchor) if which == "the last " else names.index(anchor)
        at += where == "after"
        stages[at : at + (where == "in place of")] = given
        if "move estimate_buckets after it" in place:
            stages.sort(key=lambda stage: _name(stage) == "estimate_buckets")
    followed = pipeline.with_name("followed.yaml")
    followed.write_text(json.dumps(content))
    return followed
