# yaml-language-server: $schema=prep.schema.json
# One language of Common Voice. Unpack it into data/common_voice, or point at it:
#   prep run pipelines/common_voice.yaml --set splits.train=/corpora/cv/hi/validated.tsv
name: common_voice
output: ../build

splits:
  # All validated clips, split by speaker. A later release moves no clip of this one to another split.
  # For the official splits, name train.tsv, dev.tsv and test.tsv instead.
  train: ../data/common_voice/validated.tsv
  validation: {from: train, share: 0.1, by: speaker}
  test: {from: train, share: 0.1, by: speaker}

stages:
  - clean_text: {strip: punctuation, case: lower} # combining marks stay, so Hindi and Thai stay whole
  - load_audio: {sample_rate: 16000}
  - tokenize: {type: char}
  - filter_length: {min_seconds: 0.5, max_seconds: 20, ctc_frame_rate: 50}
  - estimate_buckets: {buckets: 8, sub_buckets: 2}
