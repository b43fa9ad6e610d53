"""Feeding a version to a model."""

from prep.train.sampler import BucketBatchSampler

__all__ = ["BucketBatchSampler"]
