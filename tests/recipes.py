"""Following a recipe of docs/recipes.md in the working directory."""

import subprocess
from pathlib import Path

from corpora import ROOT
from manual import commands, fenced, typed


def follow(heading, training="--set=train.steps=1", adapt=str, review=None):
    """Save the recipe's YAML and type its commands. Yields the output of each block of commands once it has run.

    `training` shortens `prep train`, `adapt` changes a line, and `review` takes the line of `prep explore`.
    """
    section = (ROOT / "docs/recipes.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    for _, text in fenced(section, "yaml"):
        Path("pipeline.yaml").write_text(text)
    options = {"prep run": " --workers=0", "prep train": f" --workers=0 {training}"}
    for _, script in fenced(section, "sh"):
        output = ""
        for line in map(adapt, script.replace("\\\n", " ").splitlines()):
            if line.startswith("prep explore"):
                review(line)
            elif line.startswith("prep "):
                (command,) = commands(line)
                output += typed(command.removeprefix("prep ") + options.get(command, ""))
            else:
                subprocess.run(line, shell=True, check=True)
        yield output
