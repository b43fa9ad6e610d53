# yaml-language-server: $schema=prep.schema.json
# Audio-visual speech recognition on the sample corpus: prep run pipelines/av_asr.yaml
name: av_asr
output: ../build # paths are relative to this file

splits:
  train: ../manifests/sample/train.csv
  test: ../manifests/sample/test.csv

stages:
  - clean_text: {strip: punctuation, case: lower}
  - load_audio: {sample_rate: 16000}
  - load_video: {size: [32, 32]}
  - tokenize: {type: char}
  - filter_length: {min_seconds: 0.5, max_seconds: 15.6}
  - estimate_buckets: {buckets: 8, sub_buckets: 2, z_threshold: 6}
