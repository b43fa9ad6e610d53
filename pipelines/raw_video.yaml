# yaml-language-server: $schema=prep.schema.json
# From talking-face video to mouth crops in step with their audio. It needs the extra `faces`.
#
#   prep run pipelines/raw_video.yaml --set splits.train=/my/clips.jsonl
#   prep show pipelines/raw_video.yaml ID
#   prep export pipelines/raw_video.yaml OUT --format avhubert
#
# For long videos with subtitles, see subtitled_video.yaml.
# Each line of the manifest names a video. With `offset` and `duration`, the row is a segment of it:
#
#   {"video": "talk.mp4", "offset": 61.2, "duration": 4.5, "text": "Good morning."}
name: raw_video
output: ../build # paths are relative to this file

splits:
  train: ../manifests/videos/train.jsonl # your manifest

stages:
  - clean_text: {strip: punctuation, case: lower}
  - load_audio: {sample_rate: 16000} # leave this out for silent video
  - load_video: {mouth: auto, size: [96, 96], fps: 25}
  - tokenize: {type: char}
  - filter_length: {min_seconds: 0.5, max_seconds: 20}
