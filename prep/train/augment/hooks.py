"""A user's own function from samples to samples."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from prep.core.errors import PrepError, suggest
from prep.core.user_code import source_digest
from prep.core.user_modules import import_own

Function = Callable[[np.ndarray, int, np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class Hook:
    given: str | Function
    """The function, or FOLDER/module:function."""

    @property
    def name(self) -> str:
        return os.path.basename(self.given) if isinstance(self.given, str) else getattr(self.given, "__name__", "given")

    @cached_property
    def function(self) -> Function:
        if not isinstance(self.given, str):
            return self.given
        module_name, _, name = self.name.partition(":")
        try:
            module = import_own(module_name, Path(self.given).parent)
        except ImportError as error:
            advice = "Install it, or put it beside the pipeline file."
            raise PrepError(f"Cannot import '{module_name}' ({error}). {advice}") from None
        functions = {key: value for key, value in vars(module).items() if callable(value)}
        if name not in functions:
            raise PrepError(f"'{module_name}' has no function called '{name}'. {suggest(name, functions)}")
        try:
            inspect.signature(functions[name]).bind(None, None, None)
        except TypeError:
            raise PrepError(f"The hook {self.name} must take (samples, sample_rate, random).") from None
        return functions[name]

    def digest(self) -> str | None:
        """Hash the function's code, as for a custom stage."""
        function = self.function
        code: Any = function if inspect.isfunction(function) else type(function)
        return source_digest(code)

    def __getstate__(self) -> dict[str, Any]:
        return {"given": self.given}

    def __call__(self, samples: np.ndarray, rate: int, random: np.random.Generator, row: str) -> np.ndarray:
        # A copy, which the function may change in place.
        result = self.function(samples.copy(), rate, random)
        if np.shape(result) != samples.shape:
            gave = "nothing" if result is None else f"an array of {list(np.shape(result))}"
            raise PrepError(
                f"The hook {self.name} gave {gave} for the {len(samples):,} samples of the row '{row}'. "
                "It must return as many as it gets, because batches, labels and video depend on that. Use `speed`."
            )
        if not np.isfinite(result := np.asarray(result, np.float32)).all():
            raise PrepError(f"The hook {self.name} gave NaN or infinite samples for the row '{row}'.")
        return result
