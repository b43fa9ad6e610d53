"""From a manifest, an `input_cfg`, a pipeline or a version to each row's lengths, with no audio decoded."""
