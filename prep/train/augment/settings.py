"""The `augment:` section of `train:`."""

import os
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, ValidationInfo

from prep.core.settings import Settings, as_list, local_path, pipeline_folder

MOST_DECIBELS = 200


def _as_range(value: Any) -> Any:
    values = list(as_list(value))
    if len(values) not in (1, 2) or isinstance(value, bool):
        raise ValueError("write one number of decibels, or the lowest and the highest, such as [0, 20]")
    return values[0], values[-1]


def _place(value: Any, info: ValidationInfo) -> Any:
    """A path is made absolute. NAME@ID and an address stay as they are."""
    if not isinstance(value, str | os.PathLike):
        return value
    if not (written := os.fspath(value)):
        raise ValueError("name a folder of recordings, or a version")
    path = local_path(written, pipeline_folder(info))
    is_name = "@" in written and os.sep not in written and not path.with_name(written.partition("@")[0]).is_file()
    return written if "://" in written or (is_name and not path.exists()) else str(path)


def _hook(name: str, info: ValidationInfo) -> str:
    """It is kept as FOLDER/module:function, where the folder is the pipeline's."""
    module, _, function = os.path.basename(name).partition(":")
    if not all(map(str.isidentifier, [*module.split("."), function])) or module.endswith(".py"):
        raise ValueError("write `module:function`, such as `effects:telephone` for effects.py beside the pipeline")
    return os.path.join(pipeline_folder(info), name)


def _short_for(key: str) -> BeforeValidator:
    """A section may be written as the value of its main option, and is left out with `false`."""

    def section(value: Any) -> Any:
        if value is None or value is False:
            return None
        return value if isinstance(value, dict | Settings) else {key: value}

    return BeforeValidator(section)


def _sources(value: Any) -> list[Any]:
    return [each if isinstance(each, dict | Settings) else {"path": each} for each in _several(value)]


def _several(value: Any) -> Any:
    return [] if value is None or value is False else as_list(value)


def _factors(value: Any) -> Any:
    if value is True:
        raise ValueError("list the factors, such as [0.9, 1.0, 1.1]")
    return _several(value)


def switch(value: Any) -> Any:
    """`true` stands for a section with all its defaults."""
    return ({} if value else None) if isinstance(value, bool) else value


Share = Annotated[float, Field(ge=0, le=1)]
_Decibel = Annotated[float, Field(ge=-MOST_DECIBELS, le=MOST_DECIBELS)]
_Decibels = Annotated[
    tuple[_Decibel, _Decibel], BeforeValidator(_as_range), AfterValidator(lambda pair: (min(pair), max(pair)))
]


class Effect(Settings):
    probability: Share = Field(1, description="The chance that a row gets it.")


class GainSettings(Effect):
    db: _Decibels = Field(description="The lowest and the highest gain, in decibels.")


class FromRecordings(Effect):
    path: Annotated[str, BeforeValidator(_place)] = Field(description="A recording, a folder of them, or a version.")


class NoiseSettings(FromRecordings):
    snr: _Decibels = Field((0, 20), description="The lowest and the highest signal-to-noise ratio, in decibels.")


class SpecAugmentSettings(Effect):
    time_masks: NonNegativeInt = Field(2, le=1000, description="Stretches of time that are hidden in each row.")
    time_seconds: float = Field(0.7, ge=0, allow_inf_nan=False, description="The longest that one can be.")
    time_share: Share = Field(0.2, description="The largest share of the row that one can hide.")
    frequency_masks: NonNegativeInt = Field(2, le=1000, description="Bands that are hidden in each row.")
    frequency_share: Share = Field(0.1875, description="The largest share of the mel scale that one can hide.")


_Noises = Annotated[tuple[NoiseSettings, ...], BeforeValidator(_sources)]


class AugmentSettings(Settings):
    speed: Annotated[tuple[Annotated[float, Field(ge=0.5, le=2)], ...], BeforeValidator(_factors)] = Field(
        (), description="Factors of speed and pitch, of which each row gets one, such as [0.9, 1.0, 1.1]."
    )
    reverb: Annotated[FromRecordings | None, _short_for("path")] = Field(
        None, description="Impulse responses, of which each row is convolved with one."
    )
    noise: _Noises = Field((), description="Recordings to add. Of a list, each entry is added on its own.")
    music: _Noises = Field((), description="As `noise`.")
    gain: Annotated[GainSettings | None, _short_for("db")] = Field(None, description="Decibels, such as [-6, 6].")
    hook: Annotated[tuple[Annotated[str, AfterValidator(_hook)], ...], BeforeValidator(_several)] = Field(
        (), description="Your own `module:function`, from (samples, sample_rate, random) to as many samples."
    )
    spec_augment: Annotated[SpecAugmentSettings | None, BeforeValidator(switch)] = Field(
        None, description="Hide stretches of time and bands of frequency: `true`, or its options."
    )

    @property
    def sources(self) -> dict[str, FromRecordings]:
        """Each entry that reads recordings, under a name such as `noise`, or `noise.1` for a second one."""
        lists = {"reverb": [self.reverb] if self.reverb else [], "noise": self.noise, "music": self.music}
        return {
            f"{kind}.{number}" if number else kind: entry
            for kind, entries in lists.items()
            for number, entry in enumerate(entries)
        }

    @property
    def needs_audio(self) -> bool:
        return bool(self.sources or self.gain or self.hook or self.spec_augment)
