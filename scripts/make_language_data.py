"""Write prep/text/data from the packages of CLDR, Google Fonts and Hyperglot.

npm pack cldr-core@48.2.0 cldr-misc-full@48.2.0 cldr-localenames-full@48.2.0
pip download --no-deps gflanguages==0.7.12 hyperglot==0.8.2
python scripts/make_language_data.py FOLDER_WITH_THOSE_FILES
"""

import json
import re
import sys
import tarfile
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from prep.text.languages.codes import name_key

DATA = Path(__file__).parents[1] / "prep/text/data"
# Names that Whisper and manifests use, and that the sources lack.
OTHER_NAMES = {
    "zh": "Mandarin", "fa": "Farsi", "my": "Myanmar", "es": "Castilian", "nn": "Nynorsk", "ca": "Valencian",
    "ht": "Haitian", "lb": "Letzeburgesch", "pa": "Panjabi", "ro": "Moldovan", "si": "Sinhalese",
    "zh-HK": "Chinese (Hong Kong)", "zh-TW": "Chinese (Taiwan)", "fy": "Frisian",
}  # fmt: skip
# Thousands of letters each, and none that looks like punctuation.
LARGE_SCRIPTS = ("CJK", "HANGUL", "YI ", "CUNEIFORM", "EGYPTIAN", "TANGUT")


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
    named += [(name, tag) for tag, name in OTHER_NAMES.items()]
    tags = {name_key(alias): tag for alias, tag in aliases.items() if not tag.startswith("und")}
    for name, tag in named:
        key = name_key(name)
        # A short name, such as Ewe or Ga, gives way to the code that is spelt the same.
        if key and not re.fullmatch("[a-z]{1,3}", key) and tag not in ("und", "mul", "zxx"):
            tags.setdefault(key, aliases.get(tag, tag))
    return tags


def letters(listed: str) -> str:
    """The distinct characters of a list of letters, in lower case. İ stays, to show how the language pairs I."""
    chars = {char if char == "İ" else char.lower() for char in unicodedata.normalize("NFC", listed)} - set(" {}[]◌")
    return "".join(sorted(char for char in chars if not unicodedata.name(char, "").startswith(LARGE_SCRIPTS)))


def cldr_alphabets(folder: Path, scripts: dict[str, str]) -> Iterator[tuple[str, str, str]]:
    for tag, content in npm_files(folder, "cldr-misc-full", r"main/(\w+(?:-[A-Z][a-z]{3})?)/characters\.json").items():
        code, _, script = tag.partition("-")
        listed = content["main"][tag]["characters"]["exemplarCharacters"]
        listed = re.sub(r"\\u(\w{4})", lambda found: chr(int(found[1], 16)), listed)
        listed = re.sub(r"([^\\ ])-(\S)", lambda r: "".join(map(chr, range(ord(r[1]), ord(r[2]) + 1))), listed)
        yield code, script or scripts.get(code, ""), listed.replace("\\", "")


def google_alphabets(google: dict[str, str]) -> Iterator[tuple[str, str, str]]:
    for text in google.values():
        # Its hyphens are left over from ranges.
        yield field(text, "language").partition("_")[0], field(text, "script"), field(text, "base").replace("-", "")


def hyperglot_alphabets(folder: Path, script_codes: dict[str, str]) -> Iterator[tuple[str, str, str]]:
    for code, text in wheel_files(folder, "hyperglot", r"data/([a-z]{3})_?\.yaml").items():
        for entry in YAML(typ="safe").load(text).get("orthographies", []):
            if entry.get("status", "primary") == "primary" and entry["script"] in script_codes:
                yield code, script_codes[entry["script"]], re.sub("<.*?>|-", "", entry.get("base", ""))


def has_outer_apostrophes(textproto: str) -> bool:
    """Whether the sample text, from the Universal Declaration of Human Rights, starts or ends words with one."""
    sample = " ".join(re.findall(r'^ *(?:styles|tester|specimen_\d+): "(.*)"$', textproto, re.MULTILINE))
    sample = re.sub(r"\\(.)", r"\1", sample.replace("\\n", " "))
    return len(re.findall(r"\w['’‘ʼ](?=[ ,.;])| ['’‘ʼ]\w", re.sub(r" ‘[^‘’]*’(?!\w)", "", sample))) >= 2


def main(folder: Path) -> None:
    core = npm_files(folder, "cldr-core", r"supplemental/(\w+)\.json")
    listed = core["aliases"]["supplemental"]["metadata"]["alias"]["languageAlias"]
    aliases = {alias: entry["_replacement"] for alias, entry in listed.items()}
    names_in_english = npm_files(folder, "cldr-localenames-full", r"main/en/(languages|scripts)\.json")
    english = {kind: content["main"]["en"]["localeDisplayNames"][kind] for kind, content in names_in_english.items()}
    google = wheel_files(folder, "gflanguages", r"languages/(\w+)\.textproto")

    names = defaultdict(list)
    for name, tag in language_names(aliases, english["languages"], google).items():
        names[tag].append(name)
    write("languages.tsv", ([tag, *sorted(known)] for tag, known in names.items()))

    likely = core["likelySubtags"]["supplemental"]["likelySubtags"]
    scripts = {code: tag.split("-")[1] for code, tag in likely.items()}
    sources = [
        cldr_alphabets(folder, scripts),
        google_alphabets(google),
        hyperglot_alphabets(folder, {name: code for code, name in english["scripts"].items() if "-" not in code}),
    ]
    alphabets: dict[tuple[str, str], list[str]] = defaultdict(list)
    in_cldr = set()
    for source in sources:
        for code, script, listed in source:
            if listed.strip("[] ") and code != "und":
                code = aliases.get(code, code).partition("-")[0]
                alphabets[code, script].append(letters(listed))
                in_cldr |= {code} if source is sources[0] else set()
    outer = {tag.partition("_")[0] for tag, text in google.items() if has_outer_apostrophes(text)}
    outer = {aliases.get(code, code) for code in outer}
    rows = []
    for (code, script), (first, *others) in alphabets.items():
        more = "".join(sorted(set("".join(others)) - set(first)))
        rank = "0" if script == scripts.get(code) else "1"
        # The other sources serve makers of fonts, who take the apostrophe for granted.
        rows.append([code, rank, script, first, more, "outer" if code in outer or code not in in_cldr else "inner"])
    write("alphabets.tsv", rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
