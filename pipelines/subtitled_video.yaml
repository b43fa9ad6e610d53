# yaml-language-server: $schema=prep.schema.json
# From long videos with subtitles to a training set for auto_avsr. It needs the extra `faces`.
#
#   prep run pipelines/subtitled_video.yaml --set splits.train=/my/talks
#   prep explore pipelines/subtitled_video.yaml
#   prep export pipelines/subtitled_video.yaml OUT --format auto_avsr
#
# The folder holds each video with its subtitles beside it, as talk.mp4 and talk.srt. Each cue becomes a row.
name: subtitled_video
output: ../build # paths are relative to this file

splits:
  train: ../data/talks # your folder
  # validation: {from: train, share: 0.1}  # holds out whole recordings

stages:
  - clean_text: {strip: punctuation, case: upper} # auto_avsr's own models spell in upper case
  - load_audio: {sample_rate: 16000}
  - load_video: {mouth: auto, size: [96, 96], fps: 25} # the speaker's mouth; rows with no speaker in view are rejected
  - tokenize: {type: char} # to fine-tune a pretrained model, name its SentencePiece model as `vocab`
  - filter_length: {min_seconds: 0.5, max_seconds: 24}
