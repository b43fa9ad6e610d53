"""The README.md that tells the Hugging Face Hub, and `load_dataset`, which files make which split."""

import json
from collections.abc import Callable, Sequence

from prep.core.errors import PrepError
from prep.export.base import Format
from prep.export.shards import Job


def hub_name(split: str) -> str:
    """Return a split's name as `load_dataset` allows it."""
    return ".".join(part or "_" for part in split.replace("-", "_").split("."))


def check_hub_names(job: Job) -> Sequence[str]:
    """Refuse splits whose names on the Hub would clash, and note each that `load_dataset` knows by another name."""
    names = [hub_name(split) for split in job.splits]
    for split, name in zip(job.splits, names, strict=True):
        if names.count(name) > 1 or name == "all":
            raise PrepError(f"`load_dataset` would know the split '{split}' as '{name}', which is taken. Rename it.")
    pairs = zip(job.splits, names, strict=True)
    return [f"`load_dataset` knows the split '{split}' as '{name}'." for split, name in pairs if split != name]


def write_card(job: Job, chosen: Format, pattern: Callable[[str], str]) -> None:
    """Write the dataset card. `pattern` gives the glob of a split's files."""
    version = job.version
    # `load_dataset` keys its cache by these lines, and would otherwise give the rows of an earlier export.
    about = f"{version.label} {chosen.model_dump_json(exclude_defaults=True)}"
    lines = ["---", "configs:", "- config_name: default", f"  description: {_quoted(about)}", "  data_files:"]
    for split in job.splits:
        # Quoted, because YAML would read a split called `no` or `100` as something else.
        lines += [f"  - split: {_quoted(hub_name(split))}", f"    path: {_quoted(pattern(split))}"]
    lines += ["---", "", f"# {version.name}", "", f"Version `{version.id}`, exported by `prep`.", ""]
    lines += ["| Split | Rows | Hours |", "|---|---|---|"]
    for split in job.splits:
        kept, seconds = version.splits[split]["kept"], version.splits[split]["seconds"]
        lines.append(f"| {hub_name(split)} | {kept:,} | {'' if seconds is None else f'{seconds / 3600:,.2f}'} |")
    (job.folder / "README.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
