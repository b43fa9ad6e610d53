"""Ask uv's resolver whether prep installs beside each toolkit, as the table in docs/installing.md says.

python consumers/check_resolving.py
"""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
# For each row of the table: its releases, and the libraries of which the resolver must name one where the answer is no.
TOOLKITS = {
    "NeMo 3.0": (["nemo-toolkit[asr]==3.0.*"], []),
    "NeMo 2.6 and 2.7": (["nemo-toolkit[asr]==2.6.*", "nemo-toolkit[asr]==2.7.*"], ["transformers"]),
    "NeMo 2.5": (["nemo-toolkit[asr]==2.5.*"], ["numpy", "transformers"]),
    "ESPnet 202511": (["espnet==202511"], []),
}
EXTRAS = ([], ["--extra=s3"], ["--extra=train"])


def resolve(toolkit: str, extras: list[str]) -> subprocess.CompletedProcess:
    """Only metadata is fetched."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--python-version=3.11", *extras]
    return subprocess.run([*command, "pyproject.toml", "-"], input=toolkit, cwd=ROOT, capture_output=True, text=True)


def main() -> None:
    lines = (ROOT / "docs/installing.md").read_text().partition("## Beside other toolkits")[2].splitlines()
    _, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines if line.startswith("|"))
    wrong = 0
    for name, *answers in rows:
        toolkits, pins = TOOLKITS[name]
        for toolkit in toolkits:
            for extras, answer in zip(EXTRAS, answers, strict=True):
                ran = resolve(toolkit, extras)
                clashes = "No solution" in ran.stderr and any(pin in ran.stderr for pin in pins)
                agrees = ran.returncode == 0 if answer == "yes" else clashes
                print(toolkit, *extras, f"-> {answer}" if agrees else f"is not '{answer}':\n{ran.stderr}")
                wrong += not agrees
    sys.exit(f"docs/installing.md has {wrong} wrong answers." if wrong else 0)


if __name__ == "__main__":
    main()
