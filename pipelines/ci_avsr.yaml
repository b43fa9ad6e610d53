# yaml-language-server: $schema=prep.schema.json
# CI-AVSR, Cantonese in-car commands with lip frames. Unpack it into data/ci_avsr, or point at it:
#   prep run pipelines/ci_avsr.yaml --set splits.train=/corpora/ci_avsr/train.csv ...
name: ci_avsr
output: ../build

# Each CSV has audio_path, text_path (a file per row) and lip_image_path (a folder of frames).
splits:
  train: ../data/ci_avsr/train.csv
  validation: ../data/ci_avsr/valid.csv
  test: ../data/ci_avsr/test.csv

stages:
  - clean_text: {strip: punctuation, case: lower}
  - load_audio: {sample_rate: 16000, channel: 0}
  - load_video: {size: [32, 32], fps: 25}
  - tokenize: {type: char}
  - filter_length: {ctc_frame_rate: 50}
  - estimate_buckets: {buckets: 8, sub_buckets: 2}
