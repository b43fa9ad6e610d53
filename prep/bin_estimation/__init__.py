"""`prep buckets`: measuring a manifest, `input_cfg`, pipeline or version, and estimating bins with no decoding."""
