# yaml-language-server: $schema=prep.schema.json
# A tiny audio-visual CTC model on the sample corpus, on a CPU: prep train pipelines/train_audio_visual.yaml
name: train_audio_visual
output: ../build

splits:
  train: ../manifests/sample/train.csv
  test: ../manifests/sample/test.csv

stages:
  - clean_text
  - load_audio: {sample_rate: 16000}
  - load_video: {size: [32, 32]}
  - tokenize: {type: char}
  - filter_length: {ctc_frame_rate: 50}

train:
  objective: audio_visual
  video:
    modality: both # or audio, or video
    # Leave these three out for CI-AVSR's ResNet-18.
    blocks: [1, 1, 1, 1]
    width: 8
    hidden: 64
  config:
    model_type: wav2vec2
    conv_dim: [32, 64]
    conv_kernel: [160, 8]
    conv_stride: [80, 4]
    feat_extract_norm: layer
    do_stable_layer_norm: true
    hidden_size: 64
    intermediate_size: 128
    num_hidden_layers: 1
    num_attention_heads: 2
    num_conv_pos_embeddings: 16
    num_conv_pos_embedding_groups: 4
    initializer_range: 0.1
    mask_time_prob: 0.0
    layerdrop: 0.0
  steps: 300
  batch_seconds: 6
  learning_rate: 4.0e-3
  log_every: 50
