"""What the formats share of other toolkits: Kaldi's commands, Lhotse's cuts and NeMo's input_cfg."""
