# yaml-language-server: $schema=prep.schema.json
# Fine-tuning wav2vec2 with CTC on LibriSpeech. Unpack the subsets into data/LibriSpeech, or point at them:
#   prep run pipelines/librispeech_wav2vec2.yaml --set splits.train=/corpora/LibriSpeech/train-clean-100 ...
name: librispeech_wav2vec2
output: ../build

splits:
  train: ../data/LibriSpeech/train-clean-100
  validation: ../data/LibriSpeech/dev-clean
  test: ../data/LibriSpeech/test-clean

stages:
  - clean_text: {strip: punctuation, case: lower} # apostrophes inside words stay
  - load_audio: {sample_rate: 16000}
  - tokenize: {type: char}
  # Training rows only, so that a score covers the whole of validation and test.
  - filter_length: {min_seconds: 2.0, max_seconds: 15.6, ctc_frame_rate: 50}
  - estimate_buckets: {buckets: 8, sub_buckets: 2}
