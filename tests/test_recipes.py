"""Each recipe of docs/recipes.md, from the page's own blocks. A folder with a model's Hub name stands in for it."""

import csv
import json
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyloudnorm
import pytest
import soundfile
import torch
import transformers
from align.test_stage import Levels, record, words_in
from corpora import rejected, write_clips
from PIL import Image, ImageDraw, ImageFilter
from recipes import follow
from ruamel.yaml import YAML
from safetensors.torch import load_file
from talking import babble, talk, write_talk
from tiny_models import TINY
from tiny_whisper import whisper_model
from video import talking_heads
from video.footage import RATE, read_frames, write_video

import prep
from prep.config.locate import find_version
from prep.models import ctc_emissions


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: pytest.fail(f"{name} was downloaded"))


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def whisper_that_says(folder, word):
    """Its layers add nothing, and each position's embedding is that of the token to write next."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(whisper_model(folder)).requires_grad_(False)
    vocabulary, decoder = transformers.AutoTokenizer.from_pretrained(folder).get_vocab(), model.model.decoder
    for weights in decoder.layers.parameters():
        weights.zero_()
    tokens = decoder.embed_tokens.weight.copy_(torch.nn.functional.layer_norm(torch.randn(len(vocabulary), 16), [16]))
    script = [vocabulary[token] for token in (*word[0] * 3, *word, "<|endoftext|>")]  # after a prompt of four tokens
    decoder.embed_positions.weight[: len(script)] = 100 * tokens[script]
    model.generation_config.suppress_tokens = None
    model.save_pretrained(folder)


def test_untranscribed_recordings_give_a_tuned_whisper():
    for seed in range(3):
        write_talk(Path(f"recordings/{seed}.flac"), [(1, 4), (7, 10)], 11, seed)
    whisper_that_says(Path("openai/whisper-large-v3-turbo"), "Hello")
    start = whisper_model(Path("openai/whisper-small"), timestamps=True)

    (output,) = follow(
        "Fine-tune Whisper on untranscribed recordings", "--set=train.steps=2 --set=train.batch_seconds=30"
    )

    train, validation = (split.select_columns(["recording", "text"]) for split in prep.load("pipeline.yaml").values())
    assert (len(train), len(validation)) == (4, 2)
    assert not set(train["recording"]) & set(validation["recording"])
    assert set(train["text"]) == {"Hello"}
    before, after = (load_file(f"{folder}/model.safetensors") for folder in (start, "build/models/pipeline"))
    assert not all(torch.equal(before[name], after[name]) for name in before)
    assert "over 2 rows, 2 of them model-labelled" in output.splitlines()[-1]


def test_five_languages_are_drawn_by_their_weights():
    said = {"en": "Good day.", "de": "Grüß dich!", "tr": "Işık yandı.", "hi": "नमस्ते", "cy": "Bore da."}
    for number, (lang, text) in enumerate(said.items()):
        rows = write_clips(Path(f"cv/{lang}/clips"), 4 + number, "mp3", first=10 * number)
        lines = [f"{lang}{at % 4}\t{row['audio']}\t{text}\t2\t0\t{lang}\n" for at, row in enumerate(rows)]
        header = "client_id\tpath\tsentence\tup_votes\tdown_votes\tlocale\n"
        Path(f"cv/{lang}/train.tsv").write_text(header + "".join(lines))
    model = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(**TINY))
    for part in (model, transformers.Wav2Vec2FeatureExtractor()):
        part.save_pretrained("facebook/wav2vec2-xls-r-300m")

    (output,) = follow("Mix five languages by weight", "--set=train.epochs=1 --set=train.log_batches=true")

    data = prep.load("pipeline.yaml")
    assert len(data["train"]) + len(data["validation"]) == 30
    langs = dict(zip(data["train"]["id"], data["train"]["lang"], strict=True))
    drawn = Counter(langs[row] for line in lines_of("build/models/pipeline/batches-0.jsonl") for row in line["ids"])
    shares = {lang: count / drawn.total() for lang, count in drawn.items()}
    assert shares == pytest.approx({"en": 0.4, "de": 0.2, "tr": 0.2, "hi": 0.1, "cy": 0.1}, abs=0.01)
    assert [line.split()[1] for line in output.splitlines()[-5:]] == [f"{lang}:" for lang in sorted(said)]
    assert "Training mix" in (find_version("pipeline.yaml").path / "report.html").read_text()


def test_a_tts_set_is_trimmed_levelled_and_spelt_out():
    clean = np.concatenate([np.zeros(16000), talk([(0, 1), (1.6, 2.6)], 2.6), np.zeros(16000)])
    noisy = babble(2) + np.random.default_rng(0).normal(0, 0.05, 32000)
    Path("voice").mkdir()
    for name, samples in (("clean", clean), ("noisy", noisy)):
        soundfile.write(f"voice/{name}.wav", samples, 16000)
        Path(f"voice/{name}.txt").write_text("Anna has 21 cats, [laughs] I think.")

    (_,) = follow("Make a TTS set")

    ((name, raw, text),) = csv.reader(Path("tts/metadata.csv").read_text().splitlines(), delimiter="|")
    assert (raw, text) == ("Anna has 21 cats, I think.", "Anna has twenty one cats, I think.")
    samples, rate = soundfile.read(f"tts/wavs/{name}.wav")
    assert (rate, len(samples) / rate) == (22050, pytest.approx(2.8, abs=0.1))
    assert pyloudnorm.Meter(rate).integrated_loudness(samples) == pytest.approx(-23, abs=0.3)
    assert [row["reason"] for row in rejected(find_version("pipeline.yaml").path).values()] == ["filtered"]


def drawn_face(left, opening=0):
    """Enough of a face for the real detector. The lips are its only grey between 75 and 100."""
    image = Image.new("RGB", (200, 200), (110, 130, 150))
    draw = ImageDraw.Draw(image)
    draw.ellipse((52, 22, 148, 120), fill=(50, 35, 25))
    draw.ellipse((58, 40, 142, 160), fill=(215, 165, 135))
    for x in (82, 118):
        draw.line((x - 11, 78, x + 11, 78), fill=(60, 40, 30), width=3)
        draw.ellipse((x - 9, 85, x + 9, 94), fill=(235, 230, 225))
        draw.ellipse((x - 4, 85, x + 4, 94), fill=(35, 25, 20))
    draw.ellipse((92, 109, 108, 116), fill=(160, 110, 90))
    draw.ellipse((85, 127, 115, 137 + 6 * opening), fill=(150, 60, 60))
    draw.ellipse((89, 131, 111, 132 + 6 * opening), fill=(40, 15, 15))
    return np.roll(image.filter(ImageFilter.GaussianBlur(1.2)), -left, axis=1)


def test_raw_video_gives_mouth_crops_for_av_hubert():
    Path("videos").mkdir()
    for number in range(24):
        opening = np.sin(np.arange(10) * (0.4 + number / 100)) ** 2
        sound = [(0, talking_heads.voice(opening).repeat(RATE // 16000))]
        write_video(Path(f"videos/{number}.mp4"), [drawn_face(2 * number - 24, each) for each in opening], sound=sound)
        Path(f"videos/{number}.txt").write_text(f"Place blue at {'ABCDEFGHIJKLMNOPQRSTUVWX'[number]}, now.")

    (_,) = follow("Make lip-reading data from raw video")

    lists = [Path(f"lips/{split}.tsv").read_text().splitlines()[1:] for split in ("train", "valid")]
    assert all(lists)
    assert sum(map(len, lists)) == 24
    assert Path("lips/train.wrd").read_text().startswith("place blue at ")
    for _, video, audio, frames, samples in (line.split("\t") for line in lists[0]):
        crops = read_frames(video)[..., 0]
        assert crops.shape == (10, 96, 96)
        assert (int(frames), int(samples), soundfile.info(audio).frames) == (10, 6400, 6400)
        assert np.median(np.argwhere((crops[0] > 75) & (crops[0] < 100)), axis=0) == pytest.approx([48, 48], abs=10)


def test_each_row_of_a_book_holds_the_speech_of_its_text(monkeypatch):
    monkeypatch.setattr(ctc_emissions, "CtcModel", Levels)
    (model := Path("facebook/wav2vec2-base-960h")).mkdir(parents=True)
    (model / "config.json").write_text("{}")
    (model / "model.safetensors").write_text("weights")
    words = ["the", "river", "and", "of", "boat", "was", "in", "night", "he", "had", "with", "evening", "that", "ferry"]
    sentences = [" ".join(row).capitalize() + "." for row in np.random.default_rng(0).choice(words, (36, 9))]
    Path("book").mkdir()
    Path("book/book.txt").write_text("\n".join(sentences))
    record("book/1.flac", " ".join(sentences[:18]))
    record("book/2.flac", " ".join(sentences[18:]))

    (output,) = follow("Align a book with its reading")

    rows = prep.load("pipeline.yaml")["train"]
    assert " ".join(rows["text"]) == " ".join(sentences).lower().replace(".", "")
    assert all(words_in(row) == row["text"].upper().split() and row["duration"] <= 20 for row in rows)
    assert output.count("1.flac") >= 3


def test_nemo_gets_eight_shards_and_bins_that_hold_every_row():
    for row in write_clips(Path("corpus"), 16):
        Path("corpus", row["audio"]).with_suffix(".txt").write_text(f"Some {'words ' * len(row['id'])}here.")
    Path("stock.yaml").write_text("model:\n  train_ds:\n    batch_size: 16\ntrainer:\n  max_epochs: 2\n")

    (_,) = follow("Prepare data for NeMo")

    rows, members = lines_of("nemo/train/tarred_audio_manifest.json"), []
    for shard in range(8):
        with tarfile.open(f"nemo/train/audio_{shard}.tar") as tar:
            members += tar.getnames()
    assert len(rows) == 16
    assert sorted(members) == sorted(row["audio_filepath"] for row in rows)
    loader = YAML(typ="safe").load(Path("bucketed.yaml"))["model"]["train_ds"]
    assert loader["use_lhotse"]
    assert max(loader["bucket_duration_bins"]) >= max(row["duration"] for row in rows)
