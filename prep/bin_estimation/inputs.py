"""What kind of thing INPUT is, and the lengths of its rows."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prep.bin_estimation.collector import Collected, Collector
from prep.bin_estimation.manifests import collect_source
from prep.bin_estimation.measuring import Measurer
from prep.bin_estimation.options import LengthOptions
from prep.buckets.estimate import BucketOptions
from prep.config.recognition import kind_of
from prep.core.errors import PrepError
from prep.sources.spec import Source
from prep.store.versions import Version

if TYPE_CHECKING:
    from prep.config.pipeline import Pipeline
    from prep.sources.toolkits.nemo_input_cfg import Leaf

STAGE = "estimate_buckets"
_NEMO_SETTING = re.compile(r"(input_cfg|manifest_filepath|cuts_path|shar_path)=(.+)", re.DOTALL)


@dataclass(frozen=True)
class Input:
    """The INPUT of `prep buckets`, opened."""

    rows: "Source | list[Leaf] | Pipeline | Version"

    @classmethod
    def open(
        cls, written: str, split: str | None = None, store: Path | None = None, temperature: Any = None
    ) -> "Input":
        """Open a manifest, folder, glob, `input_cfg`, pipeline or version, or one of NeMo's inline spellings.

        `temperature` is a training config's `reweight_temperature`.
        """
        path = Path(os.path.expanduser(written))
        exists = os.path.exists(path)
        if not written.strip():
            raise PrepError("INPUT is empty. Name a manifest, an input_cfg, a pipeline or a version.")
        kind = kind_of(written, store)
        if kind == "version":
            from prep.config.locate import find_version

            return cls(find_version(path, store))
        if not exists and (written.startswith("[[") or _NEMO_SETTING.fullmatch(written)):
            return cls(_inline_leaves(written, temperature))
        if kind == "pipeline" and exists:
            from prep.config.pipeline import load_pipeline

            return cls(load_pipeline(path))
        if path.suffix.lower() in (".yaml", ".yml"):
            from prep.sources.toolkits.nemo_input_cfg import read_input_cfg

            return cls(read_input_cfg(path, split, temperature))
        return cls(Source(path=written, split=split))

    @property
    def is_audio(self) -> bool:
        """Whether every example is an audio row, and none a text or a conversation."""
        return not isinstance(self.rows, list) or all(leaf.is_audio for leaf in self.rows)

    def stage_options(self) -> dict[str, Any]:
        """The options of a pipeline's or version's own `estimate_buckets` stage."""
        if isinstance(self.rows, Source | list):
            return {}
        stages = (self.rows.info["pipeline"] if isinstance(self.rows, Version) else self.rows.resolved())["stages"]
        options: dict[str, Any] = next((stage[STAGE] for stage in stages if STAGE in stage), {})
        options = {name: value for name, value in options.items() if name in BucketOptions.model_fields}
        # Without labels, the stage's bins are 1D.
        return options if any("tokenize" in stage for stage in stages) else options | {"sub_buckets": None}

    def collect(self, options: LengthOptions, buckets: BucketOptions) -> Collected:
        measurer, collector = Measurer(options, buckets), Collector(options, buckets)
        if isinstance(self.rows, Source):
            collect_source(self.rows, measurer, collector)
        elif isinstance(self.rows, list):
            for leaf in self.rows:
                with collector.source(leaf.weight):
                    _collect_leaf(leaf, measurer, collector)
        else:
            from prep.bin_estimation import built

            if isinstance(self.rows, Version):
                built.collect_version(self.rows, measurer, collector)
            else:
                built.collect_pipeline(self.rows, STAGE, measurer, collector)
        collector.notes += measurer.notes
        return collector.finish()


def _inline_leaves(written: str, temperature: Any) -> "list[Leaf]":
    """Parse `[[path, weight], ...]`, or one `key=value` of a training config."""
    from prep.core.yaml_files import parse_yaml
    from prep.sources.toolkits.nemo_input_cfg import flatten_entry

    setting = _NEMO_SETTING.fullmatch(written)
    key, value = setting.groups() if setting else ("manifest_filepath", written)
    entry = {key: parse_yaml(value, "INPUT") if value.startswith("[") else value}
    return flatten_entry(entry, "INPUT", temperature)


def _collect_leaf(leaf: "Leaf", measurer: Measurer, collector: Collector) -> None:
    from prep.bin_estimation import texts

    settings = {**leaf.options, **leaf.tags}
    if leaf.type == "txt":
        texts.collect_lines(leaf.paths("paths"), settings.get("language"), measurer, collector)
    elif leaf.type == "txt_jsonl":
        field = measurer.options.text_field or settings.get("text_field", "text")
        texts.collect_json_lines(leaf.paths("paths"), field, settings.get("language"), measurer, collector)
    elif leaf.type == "txt_pair":
        sources, targets = leaf.paths("source_paths"), leaf.paths("target_paths")
        if len(sources) != len(targets):
            raise PrepError(f"{leaf.origin}: there are {len(sources)} source files and {len(targets)} target files.")
        questions = leaf.paths("questions_path")[0] if leaf.options.get("questions_path") else None
        languages = settings.get("source_language"), settings.get("target_language")
        texts.collect_pairs(list(zip(sources, targets, strict=True)), questions, languages, measurer, collector)
    elif leaf.type == "multimodal_conversation":
        texts.collect_conversations(leaf.paths("manifest_filepath"), dict(leaf.tags), measurer, collector)
    else:
        for source in leaf.sources():
            collect_source(source, measurer, collector, as_conversations=leaf.type == "lhotse_as_conversation")
