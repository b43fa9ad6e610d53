"""Reading the manual's examples, and typing commands."""

import re
import shlex

from typer.testing import CliRunner

from prep.cli import app


def blocks(page, *languages):
    return fenced(page.read_text(), *languages)


def fenced(text, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in found if language in languages]


def commands(script):
    """The lines that call prep, without their comments."""
    lines = (line.strip().removesuffix(" &") for line in script.replace("\\\n", " ").splitlines())
    return [shlex.join(shlex.split(line, comments=True)) for line in lines if line.startswith("prep ")]


def typed(arguments):
    """The output of a command that must succeed."""
    ran = CliRunner().invoke(app, shlex.split(arguments), catch_exceptions=False)
    assert ran.exit_code == 0, f"{arguments}\n{ran.output}"
    return ran.stdout
