"""Write prep/text/data from the packages of CLDR, Google Fonts and Hyperglot.

npm pack cldr-core@48.2.0 cldr-misc-full@48.2.0 cldr-localenames-full@48.2.0
pip download --no-deps gflanguages==0.7.12 hyperglot==0.8.2
python scripts/make_language_data.py FOLDER_WITH_THOSE_FILES
"""

import json
import re
import sys
import tarfile
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from prep.text.languages import name_key

DATA = Path(__file__).parents[1] / "prep/text/data"


def npm_files(folder: Path, package: str, pattern: str) -> dict[str, Any]:
    """The JSON files whose path matches, by the pattern's group."""
    with tarfile.open(next(folder.glob(f"{package}-48*.tgz"))) as archive:
        matches = ((re.search(pattern, member.name), member) for member in archive)
        return {match[1]: json.load(archive.extractfile(member)) for match, member in matches if match}


def wheel_files(folder: Path, package: str, pattern: str) -> dict[str, str]:
    with zipfile.ZipFile(next(folder.glob(f"{package}-*.whl"))) as archive:
        matches = ((re.search(pattern, name), name) for name in sorted(archive.namelist()))
        return {match[1]: archive.read(name).decode() for match, name in matches if match}


def field(textproto: str, name: str) -> str:
    found = re.search(rf'^ *{name}: "(.*)"$', textproto, re.MULTILINE)
    return re.sub(r"\\(.)", r"\1", found[1]) if found else ""


def write(name: str, rows: Iterable[Iterable[str]]) -> None:
    (DATA / name).write_text("".join(sorted("\t".join(row) + "\n" for row in rows)), encoding="utf-8")


def language_names(aliases: dict[str, str], english: dict[str, str], google: dict[str, str]) -> dict[str, str]:
    """From each other code and name to the standard tag. The first source to use a name keeps it."""
    named = [(name, tag.partition("-alt-")[0]) for tag, name in english.items() if "-menu-" not in tag]
    named += [(field(text, key), tag.partition("_")[0]) for key in ("name", "autonym") for tag, text in google.items()]
    named += [(re.split("[,(]", name)[0], tag.partition("-")[0]) for name, tag in named]
    named += [("Mandarin", "zh"), ("Farsi", "fa"), ("Myanmar", "my"), ("Castilian", "es"), ("Nynorsk", "nn")]
    tags = {name_key(alias): tag for alias, tag in aliases.items() if not tag.startswith("und")}
    for name, tag in named:
        key = name_key(name)
        # A short name, such as Ewe or Ga, gives way to the code that is spelt the same.
        if key and not re.fullmatch("[a-z]{1,3}", key) and tag not in ("und", "mul", "zxx"):
            tags.setdefault(key, aliases.get(tag, tag))
    return tags


def main(folder: Path) -> None:
    core = npm_files(folder, "cldr-core", r"supplemental/(\w+)\.json")
    listed = core["aliases"]["supplemental"]["metadata"]["alias"]["languageAlias"]
    aliases = {alias: entry["_replacement"] for alias, entry in listed.items()}
    english = npm_files(folder, "cldr-localenames-full", r"main/(en)/languages\.json")["en"]["main"]["en"]
    google = wheel_files(folder, "gflanguages", r"languages/(\w+)\.textproto")

    names = defaultdict(list)
    for name, tag in language_names(aliases, english["localeDisplayNames"]["languages"], google).items():
        names[tag].append(name)
    write("languages.tsv", ([tag, *sorted(known)] for tag, known in names.items()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
