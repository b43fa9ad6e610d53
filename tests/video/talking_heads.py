"""Drawn faces whose mouths open with a voice."""

import numpy as np
import soundfile
from video.footage import write_video

FAST = {"preset": "ultrafast", "bf": "0"}


def syllables(seconds, seed):
    """How far the mouth is open in each frame."""
    rng = np.random.default_rng(seed)
    knots = np.cumsum(1 + rng.exponential(2.5, round(seconds * 25)))
    return np.interp(np.arange(round(seconds * 25)), knots, np.arange(len(knots)) % 2 * rng.uniform(0.5, 1, len(knots)))


def voice(opening, late=0.0):
    level = np.interp((np.arange(len(opening) * 640) / 16000 - late) * 25, np.arange(len(opening)), opening, 0, 0)
    return np.random.default_rng(0).normal(0, 0.2, len(level)) * 10 ** (1.5 * (level - 1))


def face(opening):
    """RGB frames of 72 x 64, with a jaw that drops."""
    y, x = np.indices((72, 64)) + 0.5
    drop = 3 * opening[:, None, None]
    gap = np.exp(-(((x - 32) / 11) ** 4) - ((y - 44 - drop / 2) / (1 + drop / 2)) ** 2)
    chin = np.exp(-(((x - 32) / 14) ** 2) - ((y - 57 - drop) / 2) ** 2)
    nose = np.exp(-(((x - 32) / 5) ** 2) - ((y - 34) / 2) ** 2)
    frames = np.repeat((170 - 120 * gap - 20 * chin - 70 * nose)[..., None], 3, axis=3).astype(np.uint8)
    frames[:, 8:16, 28:36] = (255, 0, 0)
    return frames


def scene(folder, name, audio, *faces):
    write_video(folder / f"{name}.mp4", np.concatenate(faces, axis=2), options=FAST)
    soundfile.write(folder / f"{name}.wav", audio, 16000)
    return {"id": name, "video": f"{name}.mp4", "audio": f"{name}.wav", "text": name}


def talk(folder, name, seconds, seed, late=0.0):
    return scene(folder, name, voice(syllables(seconds, seed), late), face(syllables(seconds, seed)))
