"""Small corpora in the layouts that well-known ones are shipped in, and reading them as `prep init` would."""

import io
import tarfile
import zlib

import soundfile
from corpora import voice

from prep.config.init.template import pipeline_text
from prep.config.pipeline import read_settings
from prep.core import columns
from prep.sources.discovery.survey import survey_corpus
from prep.sources.splits import read_splits

ENGLISH = [
    "The kettle is on the stove.",
    "Bring two red apples home, please.",
    "Nobody locked the garden gate.",
    "We walked along the river at dusk.",
    "Her train leaves before noon.",
    "Is the soup still warm?",
]
CHINESE = [
    "今天 天气 很 好",
    "我们 去 公园 散步",
    "他 买 了 三 本 书",
    "火车 马上 就 到",
    "请 把 窗户 关上",
    "明天 可能 下雨",
]
_FORMATS = {"wav": "WAV", "WAV": "NIST", "flac": "FLAC", "opus": "OGG"}


def clip(name):
    """A second of audio, in the format of the name's suffix. Files of one name have the same."""
    data, suffix = io.BytesIO(), name.rpartition(".")[2]
    samples = voice(zlib.crc32(name.rpartition("/")[2].encode()))
    soundfile.write(data, samples, 16000, "OPUS" if suffix == "opus" else "PCM_16", format=_FORMATS[suffix])
    return data.getvalue()


def write(root, files):
    """`files` maps paths to text, to None for audio, or to a mapping like itself for a tar."""
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, dict):
            path.write_bytes(clip(name) if content is None else content.encode())
            continue
        with tarfile.open(path, "w:gz" if name.endswith("gz") else "w") as tar:
            for member, inner in content.items():
                data, info = clip(member) if inner is None else inner.encode(), tarfile.TarInfo(member)
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))
    return root


def lines(texts):
    return "".join(f"{text}\n" for text in texts)


def init(corpus, folder):
    """Write the pipeline that `prep init` would. Returns its path and the warnings."""
    survey = survey_corpus(str(corpus))
    (path := folder / "pipeline.yaml").write_text(pipeline_text(survey, "corpus", folder), encoding="utf-8")
    return path, survey.warnings


def rows_of(pipeline):
    return read_splits(read_settings(pipeline)[0].splits).rows.to_pylist()


def stem(row):
    return row[columns.AUDIO_PATH].rpartition("/")[2].partition(".")[0]


def summary(rows, *names):
    """Each readable row's split and named columns, by its file's name."""
    kept = [row for row in rows if not row.get(columns.PROBLEM)]
    return sorted((stem(row), row[columns.SPLIT], *map(row.get, names)) for row in kept)
