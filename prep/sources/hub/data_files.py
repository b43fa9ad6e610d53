"""Which of a repository's files make which split of which config. The rules and the matching are `datasets`' own."""

import posixpath
import re
from collections import Counter
from glob import has_magic
from typing import Any

import xxhash

from prep.core.errors import PrepError, suggest
from prep.core.settings import user_cache
from prep.sources.archives import TAR_FILE
from prep.sources.hub.card import README, Config, read_configs
from prep.sources.hub.repository import HubRepository, Repository, read_cached, write_cached
from prep.sources.paths import MEDIA, MEDIA_FILE

METADATA = r"(^|/)metadata\.(csv|jsonl|parquet)$"
ZIP_FILE = r"(?i)\.zip$"
_PACKED = r"(\.(gz|bz2|xz|zst))?$"
# Of equally common kinds, the first is taken.
_KINDS = {
    "parquet": r"(?i)\.parquet$",
    "arrow": r"(?i)\.arrow$",
    "json": rf"(?i)\.(jsonl?|ndjson){_PACKED}",
    "csv": rf"(?i)\.[ct]sv{_PACKED}",
    "media": MEDIA_FILE,
    "tar": TAR_FILE.pattern,
    "zip": ZIP_FILE,
    "text": rf"(?i)\.txt{_PACKED}",
}
# The Hub's own conversion to Parquet has no card, and a folder for each config and split.
_CONVERTED = r"([^/]+)/((?:partial-)?([\w.]+)(?:-part[0-9]+)?)/[0-9]{4,}\.parquet"


def _converted(repository: Repository) -> list[Config]:
    found = [re.fullmatch(_CONVERTED, name) for name in repository.files if name[0] != "."]
    paths: dict[str, dict[str, dict[str, None]]] = {}
    for parts in filter(None, found if all(found) else ()):
        paths.setdefault(parts[1], {}).setdefault(parts[3], {})[f"{parts[1]}/{parts[2]}/*"] = None
    return [
        Config(name, {"data_files": {split: list(each) for split, each in splits.items()}})
        for name, splits in paths.items()
    ]


def configs_of(repository: Repository) -> list[Config]:
    if inner := repository.inner:
        is_folder = not has_magic(inner) and inner not in repository.files
        return [Config(options={"data_dir" if is_folder else "data_files": inner})]
    if README in repository.files:
        repository.fetch([README])
        configs = read_configs(repository.folder / README)
    else:
        configs = _converted(repository) or [Config()]
    script = f"{repository.name.rpartition('/')[2]}.py"
    if script in repository.files and not any(config.options.get("data_files") for config in configs):
        raise PrepError(
            f"{repository.name} is built by a script, {script}, which neither prep nor `datasets` runs. If the Hub "
            "has converted it, `revision: refs/convert/parquet` (for `prep init`, --revision) reads that copy. "
            "Otherwise download the corpus itself, and run `prep init` on its folder."
        )
    return configs


def default_config(configs: list[Config]) -> Config | None:
    marked = [each for each in configs if len(configs) == 1 or each.name == "default" or each.options.get("default")]
    return marked[0] if len(marked) == 1 else None


def choose_config(configs: list[Config], wanted: str | None, place: str) -> Config:
    """Return the wanted config, or the default. Several are often languages, or the same rows again."""
    by_name = {config.name: config for config in configs}
    if wanted is None and (default := default_config(configs)):
        return default
    if wanted is None:
        raise PrepError(f"{place} has the configs {', '.join(by_name)}. Choose one with `subset:` on the source.")
    if wanted not in by_name:
        raise PrepError(f"{place} has no config '{wanted}'. {suggest(wanted, by_name)}")
    return by_name[wanted]


def _match(names: list[str], data_files: Any, data_dir: str) -> dict[str, list[str]]:
    from datasets.data_files import get_data_patterns, resolve_pattern, sanitize_patterns

    from prep.sources.hub.listing import as_folder

    def inside(pattern: str) -> str:
        if re.search(r"^/|^\.\.(/|$)|:/|::", path := posixpath.normpath(posixpath.join(data_dir, pattern))):
            raise ValueError(f"'{path}' lies outside the repository")
        return path

    def matches(pattern: str, top: str) -> list[str]:
        try:
            return [path.removeprefix(f"{top}/") for path in resolve_pattern(pattern, top)]
        except FileNotFoundError:
            # A named file that is not there is an error of its split alone.
            return [] if has_magic(pattern) else [pattern]

    with as_folder(names) as top:
        try:
            base = f"{top}/{inside('')}".removesuffix("/.")
            patterns = get_data_patterns(base) if data_files is None else sanitize_patterns(data_files)
        except FileNotFoundError:
            return {}
        return {
            str(split): list(dict.fromkeys(name for pattern in each for name in matches(inside(pattern), top)))
            for split, each in patterns.items()
        }


def split_files(repository: Repository, config: Config) -> dict[str, list[str]]:
    """Each split's files, of whatever kind. They are remembered, since importing `datasets` takes a second."""
    asked = list(repository.files), config.options.get("data_files"), str(config.options.get("data_dir") or "")
    cached = user_cache() / "splits" / xxhash.xxh3_128_hexdigest(ascii(asked).encode())
    if (splits := read_cached(cached)) is None:
        try:
            write_cached(cached, splits := _match(*asked))
        except (ValueError, TypeError) as error:
            cause = " ".join(str(error).split())
            raise PrepError(f"{repository.name}: the files of config '{config.name}' are unclear: {cause}") from None
    return splits


def data_kind(repository: Repository, names: list[str]) -> tuple[str, list[str]]:
    """The commonest kind of data among a split's files, and the files of that kind."""
    if absent := [name for name in names if name not in repository.files]:
        raise PrepError(f"{repository.name}: its card names {absent[0]}, which is not there.")
    data = [name for name in names if not re.search(METADATA, name)]
    # Transcripts that lie beside their audio are as many as it is.
    stems = {name.rpartition(".")[0] for name in filter(MEDIA.search, data)}
    data = [name for name in data if name.rpartition(".")[0] not in stems or MEDIA.search(name)] or names
    of_kind = {kind: list(filter(re.compile(pattern).search, data)) for kind, pattern in _KINDS.items()}
    kind, count = Counter({kind: len(files) for kind, files in of_kind.items()}).most_common(1)[0]
    if not count:
        advice = "Unpack it"
        if isinstance(repository, HubRepository):
            advice = f"Download it with `hf download {repository.name} --repo-type dataset`, unpack it"
        raise PrepError(
            f"{repository.name}: prep reads Parquet, Arrow, tars, zips, CSV, JSON, text and media, and this split has "
            + (f"files such as {names[0]}. {advice}, and name the folder." if names else "no files.")
        )
    return kind, of_kind[kind]
