"""Where tasks run. An executor is one unordered map, and no stage knows which is in use."""

from prep.executors.base import Executor
from prep.executors.local import local_executor

__all__ = ["Executor", "local_executor"]
