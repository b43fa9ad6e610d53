"""NeMo's input_cfg YAML, flattened to the entries that name data."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from prep.core.errors import PrepError, suggest
from prep.core.interpolation import References, Unresolved
from prep.core.validation import first_mistake
from prep.core.yaml_files import MAX_BYTES, line_of, parse_yaml, plain, read_yaml
from prep.io.paths import AnyPath, Url, absolute, as_path, exists, open_binary
from prep.sources.discovery.patterns import expand_braces, matching_paths
from prep.sources.spec import Source
from prep.sources.splitting.names import choose_split

AUDIO_TYPES = ("nemo", "nemo_tarred", "lhotse", "lhotse_shar", "parquet", "lhotse_as_conversation")
TEXT_TYPES = ("txt", "txt_jsonl", "txt_pair", "multimodal_conversation")
_UNREAD_TYPES = (
    *("nemo_sft_jsonl", "share_gpt", "share_gpt_webdataset", "sqa_as_conversation", "s2s_as_conversation"),
    *("s2s_duplex_overlap_as_s2s_duplex", "s2s_duplex_reverse_role", "lhotse_magpietts_data_as_continuation"),
    *("multi_speaker_simulator", "nemo_tarred_to_duplex"),
)
_TEMPERATURE = "reweight_temperature"
_DATA_KEYS = ("input_cfg", "manifest_filepath", "cuts_path", "shar_path")
_MAX_DEPTH = 20


@dataclass(frozen=True)
class Leaf:
    """An entry that names data, with what it inherits from the groups around it."""

    type: str
    options: Mapping[str, Any]
    """The entry as written, with `${...}` filled in."""
    folder: AnyPath
    origin: str
    """File and line, for messages."""
    weight: float | None = None
    """Its share of all draws. The leaves of a config sum to 1, or are all None if each row comes once."""
    tags: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_audio(self) -> bool:
        """Whether its examples are audio rows, not texts or conversations."""
        return self.type in AUDIO_TYPES and self.type != "lhotse_as_conversation"

    def locate(self, written: Any) -> str:
        """A path or pattern, from the config's folder or else, as in NeMo, from the working directory."""
        beside, here = (str(absolute(written, folder)) for folder in (self.folder, None))
        return here if not exists(expand_braces(beside)[0]) and exists(expand_braces(here)[0]) else beside

    def patterns(self, key: str) -> list[str]:
        """The absolute paths or shard patterns under a key."""
        value = self.options.get(key)
        if not value:
            raise PrepError(f"{self.origin}: an entry of type {self.type} needs `{key}:`.")
        entries = value if isinstance(value, list) else re.split(r",(?![^{]*\})", str(value))
        entries = [entry[0] if isinstance(entry, list) and entry else entry for entry in entries]
        if not all(isinstance(entry, str | int) and str(entry).strip() for entry in entries):
            raise PrepError(f"{self.origin}: `{key}:` must be a path or a list of paths.")
        return [self.locate(entry) for entry in entries]

    def paths(self, key: str) -> list[AnyPath]:
        """The files under a key, with shard patterns expanded. Each exists."""
        return [path for pattern in self.patterns(key) for path in matching_paths(pattern)]

    def sources(self) -> list[Source]:
        """What to hand to `read_source` for an audio entry. The sources carry the tags."""
        if self.type not in AUDIO_TYPES:
            raise PrepError(
                f"{self.origin}: an entry of type {self.type} does not list audio files with transcripts, "
                "so it cannot be a source of a pipeline. `prep buckets` reads it."
            )
        settings: dict[str, Any] = {"tags": dict(self.tags)}
        if isinstance(shar := self.options.get("shar_path"), Mapping):
            paths, name = Leaf(self.type, shar, self.folder, self.origin).patterns("cuts"), "shar"
        elif shar or self.type == "lhotse_shar":
            paths, name = self.patterns("shar_path"), "shar"
        elif self.options.get("cuts_path") or self.type == "lhotse":
            paths, name = self.patterns("cuts_path"), "lhotse"
        else:
            paths, name = self.patterns("manifest_filepath"), "arrow" if self.type == "parquet" else "table"
            roles = ("text", "lang", "audio", "duration") if self.type == "parquet" else ("text", "lang")
            fields = {role: self.options.get(f"{role}_field", role) for role in roles}
            settings["columns"] = {role: column for role, column in fields.items() if column != role}
            if self.type == "nemo_tarred" or self.options.get("tarred_audio_filepaths"):
                name, settings["tars"] = "nemo_tarred", self.patterns("tarred_audio_filepaths")
        try:
            return [Source(path=path, format=name, **settings) for path in paths]
        except ValidationError as error:
            cause = first_mistake(
                error, Source, key=lambda keys: f"{keys[1]}_field" if keys[0] == "columns" else keys[0]
            )
            raise PrepError(f"{self.origin}: {cause}") from None


def read_config(path: AnyPath) -> Any:
    return parse_yaml(open_binary(path).read(MAX_BYTES + 1), str(path)) if isinstance(path, Url) else read_yaml(path)


def _sections(node: Any, name: str = "train_ds", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The dataset sections of a training config, wherever its model keeps them."""
    if not isinstance(node, Mapping) or depth > _MAX_DEPTH:
        return
    if any(node.get(key) not in (None, "???") for key in _DATA_KEYS):
        if name.endswith("_ds") or "_ds." in name:
            yield name.replace("_ds", "").replace(".datasets.", "_"), node
        return
    for key, child in node.items():
        yield from _sections(child, f"{name}.{key}" if "_ds" in name and depth else str(key), depth + 1)


def config_splits(document: Any) -> dict[str, Any]:
    """Such as `train` and `validation`. A bare input_cfg is `train`."""
    return {"train": document} if isinstance(document, list) else dict(_sections(document))


class _Flattener:
    """Walks the groups of one config file down to its leaves."""

    def __init__(self, path: AnyPath, document: Any) -> None:
        self.path, self._references = path, References(document)

    def _origin(self, node: Any) -> str:
        return f"{self.path}:{line_of(node, list(node)[:1] if isinstance(node, Mapping) else [0]) or 1}"

    def _resolved(self, node: Mapping[str, Any], key: str, origin: str) -> Any:
        try:
            return self._references.resolve(node, key)
        except Unresolved as error:
            raise PrepError(f"{origin}: {error}.") from None

    def entry(self, node: Any, inherited: Mapping[str, Any], tags: Mapping[str, Any], depth: int) -> list[Leaf]:
        """The entry's leaves, with weights that sum to 1 or are all None."""
        origin = self._origin(node) if isinstance(node, Mapping | list) else str(self.path)
        if depth > _MAX_DEPTH:
            raise PrepError(f"{origin}: groups nest over {_MAX_DEPTH} deep. Does a file include itself?")
        if isinstance(node, list):
            return self._group(node, inherited, tags, depth)
        if not isinstance(node, Mapping) or not isinstance(node.get("tags") or {}, Mapping):
            raise PrepError(f"{origin}: an input_cfg entry must be a mapping with `type:`, and its `tags:` a mapping.")
        tags = {**plain(node.get("tags") or {}), **tags}
        options = {**inherited, **{key: plain(value) for key, value in node.items() if key != "input_cfg"}}
        for key in node:
            if str(key).endswith(("path", "paths", _TEMPERATURE)):
                options[key] = self._resolved(node, key, origin)
        leaf = Leaf(str(node.get("type") or self._implied_type(options)), options, self.path.parent, origin, None, tags)
        if leaf.type in _UNREAD_TYPES:
            readable = ", ".join((*AUDIO_TYPES, *TEXT_TYPES))
            raise PrepError(f"{origin}: prep does not read NeMo's type '{leaf.type}', only {readable}.")
        if leaf.type not in (*AUDIO_TYPES, *TEXT_TYPES, "group"):
            raise PrepError(
                f"{origin}: unknown type '{leaf.type}'. {suggest(leaf.type, [*AUDIO_TYPES, *TEXT_TYPES, 'group'])}"
            )
        if isinstance(inner := node.get("input_cfg"), str):
            inner = self._resolved(node, "input_cfg", origin)
        if inner is not None:
            return self._nested(leaf, inner, depth)
        if leaf.type == "group":
            raise PrepError(f"{origin}: a group needs `input_cfg:`.")
        for key in _DATA_KEYS:
            # NeMo's short form: [[path, weight], ...], or [[path], ...] with one list of tars for each.
            if isinstance(pairs := options.get(key), list) and all(isinstance(pair, list) and pair for pair in pairs):
                return self._pairs(leaf, key)
        return [leaf]

    @staticmethod
    def _implied_type(options: Mapping[str, Any]) -> str:
        implied = {"shar_path": "lhotse_shar", "cuts_path": "lhotse", "tarred_audio_filepaths": "nemo_tarred"}
        return next((name for key, name in implied.items() if options.get(key)), "nemo")

    def _nested(self, group: Leaf, inner: Any, depth: int) -> list[Leaf]:
        reader = self
        if isinstance(inner, str):
            path = as_path(group.locate(inner))
            inner = read_config(path)
            reader = _Flattener(path, inner)
        inheritable = ("text_field", "lang_field", "force_finite", _TEMPERATURE)
        handed_down = {key: group.options[key] for key in inheritable if key in group.options}
        leaves = reader.entry(inner, handed_down, group.tags, depth + 1)
        if group.type != "lhotse_as_conversation":
            return leaves
        return [replace(leaf, type=group.type, options={**group.options, **leaf.options}) for leaf in leaves]

    def _pairs(self, leaf: Leaf, key: str) -> list[Leaf]:
        pairs, tars = leaf.options[key], leaf.options.get("tarred_audio_filepaths")
        if tars and (not isinstance(tars, list) or len(tars) != len(pairs)):
            raise PrepError(f"{leaf.origin}: `{key}` and `tarred_audio_filepaths` must be lists of one length.")
        groups = [
            [replace(leaf, options={**leaf.options, key: pair[0], "tarred_audio_filepaths": tars and tars[number]})]
            for number, pair in enumerate(pairs)
        ]
        return _weighted(groups, [pair[1] if len(pair) > 1 else None for pair in pairs], leaf.origin)

    def _group(self, nodes: list[Any], inherited: Mapping[str, Any], tags: Mapping[str, Any], depth: int) -> list[Leaf]:
        if not nodes:
            raise PrepError(f"{self._origin(nodes)}: the input_cfg is empty.")
        # One temperature serves every level, and a list has one for each.
        temperature = below = inherited.get(_TEMPERATURE)
        if isinstance(temperature, list):
            temperature, *below = temperature or [None]
        if not isinstance(temperature, int | float | None) or not abs(temperature or 0) <= 10:
            raise PrepError(f"{self._origin(nodes)}: `{_TEMPERATURE}` must be a number up to 10, or a list of them.")
        groups = [self.entry(node, {**inherited, _TEMPERATURE: below}, tags, depth + 1) for node in nodes]
        weights = [plain(node.get("weight")) if isinstance(node, Mapping) else None for node in nodes]
        if len(nodes) > 1 and weights == [None] * len(nodes) and not inherited.get("force_finite"):
            weights = [1] * len(nodes)  # NeMo repeats each entry without end, and draws them equally.
        return _weighted(groups, weights, self._origin(nodes), 1 if temperature is None else temperature)


def _weighted(groups: list[list[Leaf]], weights: list[Any], origin: str, temperature: float = 1) -> list[Leaf]:
    """Flatten groups of leaves, giving each leaf its share of its group's weight."""
    if all(weight is None for weight in weights):
        if all(leaf.weight is None for group in groups for leaf in group):
            return [leaf for group in groups for leaf in group]
        weights = [1] * len(groups)
    if None in weights:
        raise PrepError(f"{origin}: give a weight to all the entries of this list or to none.")
    if not all(isinstance(weight, int | float) and 0 <= weight < 1e300 for weight in weights) or not sum(weights):
        raise PrepError(f"{origin}: weights must be numbers from 0, not all 0, but they are {weights}.")
    if temperature != 1:
        weights = [weight and (weight / max(weights)) ** temperature for weight in weights]
    return [
        replace(leaf, weight=weight / sum(weights) * (1 / len(group) if leaf.weight is None else leaf.weight))
        for group, weight in zip(groups, weights, strict=True)
        for leaf in group
    ]


def flatten_entry(entry: Mapping[str, Any], origin: str, temperature: Any = None) -> list[Leaf]:
    """The leaves of an entry that comes from no file. Its paths start from the working directory."""
    return _Flattener(Path(origin), entry).entry(entry, {_TEMPERATURE: temperature}, {}, 0)


def read_input_cfg(path: AnyPath, split: str | None = None, temperature: Any = None) -> list[Leaf]:
    """The leaves of an input_cfg, alone in its file or in a training config, where `train` is the default split.

    `temperature` is the `reweight_temperature` for a file that has none.
    """
    path = absolute(path)
    document = read_config(path)
    if not (sections := config_splits(document)):
        raise PrepError(f"{path}: found neither a list of input_cfg entries nor a `train_ds:` that names data.")
    section = choose_split(sections, split or ("train" if "train" in sections else None), path)
    if isinstance(section, Mapping) and section.get("multi_config"):
        raise PrepError(f"{path}: `multi_config` gives each part its own sampler. Name one part's input_cfg.")
    return _Flattener(path, document).entry(section, {_TEMPERATURE: temperature}, {}, 0)
