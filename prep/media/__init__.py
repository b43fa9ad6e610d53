"""Decoding. Nothing here knows of tables, caches or pipelines."""

# These shape the stored samples and pixels.
LIBRARIES = ("av", "miniaudio", "numpy", "pillow", "pyarrow", "simplejpeg", "soundfile", "soxr")
