"""`prep diff`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prep.cli.common import DEFAULT_PIPELINE, AsJson, Store
from prep.cli.terminal import hours, print_json, print_table, printable
from prep.core.errors import some_of

if TYPE_CHECKING:
    from prep.store.versions import Version

_EXAMPLES = 8


def diff(
    first: Annotated[
        str, typer.Argument(metavar="A", help="A version's folder, a pipeline file, or NAME@ID.")
    ] = DEFAULT_PIPELINE,
    second: Annotated[
        str | None, typer.Argument(metavar="B", help="Without it, A is compared with the version made before it.")
    ] = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Show what changed from one version to another."""
    from prep.config.locate import find_version, history_of, version_before
    from prep.store import compare

    after = find_version(second or first, store)
    before = find_version(first, store) if second else version_before(after, history_of(first, store))
    before.check_whole()
    after.check_whole()
    old, new = _token_ids(before), _token_ids(after)
    changes: dict[str, Any] = {
        "versions": [version.label for version in (before, after)],
        "settings": compare.compare_settings(before, after),
        "splits": {
            name: asdict(compare.compare_split(before, after, name)) for name in {**before.splits, **after.splits}
        },
        "columns": _added_and_removed(compare.content_columns(before), compare.content_columns(after)),
        "vocabulary": {
            **_added_and_removed(old, new),
            "renumbered": [token for token in new if token in old and old[token] != new[token]],
        },
        "files": compare.changed_artefacts(before, after),
    }
    for name, split in changes["splits"].items():
        has_texts = "text" in (*split["changed_columns"], *changes["columns"]["added"]) and all(split["rows"])
        split["texts"] = compare.changed_texts(before, after, name, None if as_json else _EXAMPLES) if has_texts else []
    if as_json:
        print_json(changes)
    else:
        _print_changes(changes, before.id == after.id)


def _token_ids(version: "Version") -> dict[str, list[int]]:
    """Map each token to its ids. Languages with tokenizers of their own may each have the same token."""
    from prep.core.redaction import HIDDEN
    from prep.store.secrets import tokenizer_secrets
    from prep.text.tokenizers import load_tokenizer

    ids: dict[str, list[int]] = {}
    if (version.path / "tokenizer").is_dir():
        folders = (path.parent for path in version.path.glob("tokenizer/**/tokenizer_config.json"))
        secrets = set().union(*map(tokenizer_secrets, folders))
        for number, token in enumerate(load_tokenizer(str(version.path / "tokenizer")).tokens):
            ids.setdefault(HIDDEN if token in secrets else token, []).append(number)
    return ids


def _added_and_removed(
    old: Sequence[str] | Mapping[str, Any], new: Sequence[str] | Mapping[str, Any]
) -> dict[str, Any]:
    return {"added": [name for name in new if name not in old], "removed": [name for name in old if name not in new]}


def _print_changes(changes: Mapping[str, Any], same: bool) -> None:
    print(" -> ".join(changes["versions"]) + (": the same content" if same else ""))
    if changes["settings"]:
        print()
        rows = [[key, *map(_setting, values)] for key, values in changes["settings"].items()]
        print_table(["setting", "before", "after"], rows)
    print()
    rows = [
        [
            name,
            " -> ".join(f"{count:,}" for count in split["rows"]),
            *(f"{len(split[kind]):,}" for kind in ("added", "removed", "changed")),
            " -> ".join(hours(seconds) or "none" for seconds in split["seconds"]),
        ]
        for name, split in changes["splits"].items()
    ]
    print_table(["split", "rows", "added", "removed", "changed", "hours"], rows, right=range(1, 6))
    print()
    for name, split in changes["splits"].items():
        _print_some(f"Added to {name}", split["added"])
        _print_some(f"Removed from {name}{_counts(split['removed_because'])}", split["removed"])
        _print_some(f"Changed in {name}{_counts(split['changed_columns'])}", split["changed"])
        for row in split["texts"]:
            for line in (row["id"], f"  - {row['before'] or ''}", f"  + {row['after'] or ''}"):
                print(f"  {printable(line)}")
        if (more := split["changed_columns"].get("text", 0) - len(split["texts"])) > 0:
            print(f"  and {more:,} more transcripts, which --json lists")
        if split["reordered"]:
            print(f"The rows of {name} are in another order.")
    for part, label in (("columns", "Columns"), ("vocabulary", "Tokens")):
        for kind, names in changes[part].items():
            _print_some(f"{label} {kind}", names)
    _print_some("Files changed", changes["files"])


def _setting(value: Any) -> str:
    return "-" if value is None else "present" if isinstance(value, dict) else json.dumps(value, ensure_ascii=False)


def _counts(counts: Mapping[str, int]) -> str:
    return f" ({', '.join(f'{name}: {count:,}' for name, count in counts.items())})"


def _print_some(label: str, names: Sequence[str]) -> None:
    if names:
        print(printable(f"{label}: {some_of(list(map(repr, names)), _EXAMPLES)}"))
