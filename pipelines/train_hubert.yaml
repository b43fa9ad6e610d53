# yaml-language-server: $schema=prep.schema.json
# A tiny HuBERT pretrained on the sample corpus, on a CPU: prep train pipelines/train_hubert.yaml
# Then fine-tune it: prep train pipelines/train_ctc.yaml --restart --set train.config={} \
#                      --set train.model=../build/models/train_hubert
name: train_hubert
output: ../build

splits:
  train: ../manifests/sample/train.csv
  test: ../manifests/sample/test.csv

stages:
  - load_audio: {sample_rate: 16000}
  - kmeans_units: {clusters: 20} # on MFCCs; for a second round, add `model:` and `layer:`

train:
  objective: hubert
  hubert: {labels: units, final_dim: 32, mask_length: 4, mask_prob: 0.5} # HuBERT Base has 256, 10 and 0.8
  config:
    model_type: hubert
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
    layerdrop: 0.0
  steps: 300
  batch_seconds: 6
  learning_rate: 3.0e-3
  log_every: 50
