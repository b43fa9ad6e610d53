"""Well-known corpora as they are shipped, through `prep init`. Lhotse's recipes read the same files for reference."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from shipped import CHINESE, ENGLISH, init, lines, rows_of, stem, summary, write

import prep
from prep.core import columns
from prep.core.errors import PrepError
from prep.sources.formats import gigaspeech


@pytest.fixture
def recipes(monkeypatch):
    # Lhotse forks from a thread, which hangs where an earlier test has left FFmpeg's scaler threads running.
    monkeypatch.setattr(pytest.importorskip("lhotse.parallel"), "ProcessPoolExecutor", ThreadPoolExecutor)
    return pytest.importorskip("lhotse.recipes")


@pytest.fixture
def through_init(tmp_path):
    return lambda corpus: rows_of(init(corpus, tmp_path)[0])


def reference(parts, *names):
    """As `summary`, from a recipe's manifests by split."""
    rows = []
    for split, part in parts.items():
        for spoken in part["supervisions"]:
            file = part["recordings"][spoken.recording_id].sources[0].source
            rows.append((file.rpartition("/")[2].partition(".")[0], split, *(getattr(spoken, name) for name in names)))
    return sorted(rows)


def built(pipeline):
    result = prep.run(pipeline, workers=0)
    return {name: list(rows["text"]) for name, rows in prep.load(result.path).items()}


def test_timit(tmp_path, recipes):
    files = {"README.DOC": "About", "DOC/PROMPTS.TXT": "; prompts\nOther words here. (sa1)\n"}
    places = ["TRAIN/DR1/FABC0/SA1", "TRAIN/DR2/MDEF0/SX10", "TEST/DR1/MDAB0/SI1039", "TEST/DR1/FAKS0/SX43"]
    for place, text in zip(places, ENGLISH, strict=False):
        files |= {f"{place}.WAV": None, f"{place}.TXT": f"{80 * ('SI' in place)} 16000 {text}\n"}
        files |= {f"{place}.WRD": "0 8000 the\n", f"{place}.PHN": "0 8000 h#\n"}
    pipeline, _ = init(write(tmp_path / "timit/data", files), tmp_path)
    theirs = recipes.prepare_timit(tmp_path / "timit")
    # The recipe takes its dev set out of TEST.
    expected = reference({"train": theirs["TRAIN"], "test": theirs["TEST"]}, "text", "speaker")
    expected += reference({"test": theirs["DEV"]}, "text", "speaker")
    assert summary(rows_of(pipeline), "text", "speaker", "lang") == sorted((*row, "en") for row in expected)
    assert built(pipeline)["train"] == ["the kettle is on the stove", "bring two red apples home please"]


def vctk(folder, suffixes):
    files = {"speaker-info.txt": "ID  AGE  GENDER  ACCENTS  REGION\n225  23  F    English    Southern  England\n"}
    files |= {"README.txt": "About the corpus, in a few words.\n", "license_text.txt": "Some rights are reserved.\n"}
    for name, text in zip(["p225_001", "p225_002", "p226_001", "s5_001", "p315_001"], ENGLISH, strict=False):
        speaker = name.partition("_")[0]
        files |= {f"{folder}/{speaker}/{name}{suffix}": None for suffix in suffixes}
        files |= {} if speaker == "p315" else {f"txt/{speaker}/{name}.txt": f"{text}\n"}
    return files


@pytest.mark.parametrize("mics", [[""], ["mic1", "mic2"]])
def test_vctk(tmp_path, recipes, mics):
    is_new = len(mics) == 2
    files = vctk("wav48_silence_trimmed", ["_mic1.flac", "_mic2.flac"]) if is_new else vctk("wav48", [".wav"])
    pipeline, warnings = init(corpus := write(tmp_path / "VCTK", files), tmp_path)
    parts = [{"train": recipes.prepare_vctk(corpus, use_edinburgh_vctk_url=is_new, mic_id=mic)} for mic in mics]
    rows = rows_of(pipeline)
    assert summary(rows, "text", "speaker") == sorted(
        row for part in parts for row in reference(part, "text", "speaker")
    )
    assert {(row["speaker"], row[columns.PROBLEM]) for row in rows if not row["text"]} == {
        ("p315", "missing_transcript")
    }
    assert "p315_001" in warnings[0]
    assert len(built(pipeline)["train"]) == 4 * len(mics)


def test_one_microphone_of_vctk_can_be_chosen(tmp_path, read):
    corpus = write(tmp_path, vctk("wav48_silence_trimmed", ["_mic1.flac", "_mic2.flac"]))
    assert [stem(row)[-4:] for row in read(corpus, where={"mic": "mic2"})] == ["mic2"] * 5


@pytest.mark.parametrize("packed", [False, True])
def test_aishell(tmp_path, recipes, packed):
    speakers = {"S0002": "train", "S0003": "train", "S0724": "dev", "S0764": "test"}
    names = {f"BAC009{speaker}W0122": f"{split}/{speaker}" for speaker, split in speakers.items()}
    listing = lines(f"{name} {text}  " for name, text in zip([*names, "BAC009S0002W0999"], CHINESE, strict=False))
    text = {
        "data_aishell/transcript/aishell_transcript_v0.8.txt": listing,
        "resource_aishell/lexicon.txt": "好 h ao3\n",
    }
    loose = write(tmp_path / "a", text | {f"data_aishell/wav/{at}/{name}.wav": None for name, at in names.items()})
    tars = {f"data_aishell/wav/{at[-5:]}.tar.gz": {f"{at}/{name}.wav": None} for name, at in names.items()}
    pipeline, warnings = init(write(tmp_path / "b", text | tars) if packed else loose, tmp_path)
    rows = [row | {"text": row["text"].replace(" ", "")} for row in rows_of(pipeline)]
    assert summary(rows, "text", "speaker") == reference(recipes.prepare_aishell(loose), "text", "speaker")
    assert {row["lang"] for row in rows} == {"zh"}
    assert "1 line(s) of data_aishell/transcript" in warnings[0]
    assert built(pipeline)["dev"] == [CHINESE[2]]
    assert "xls-r" in pipeline.read_text()


def test_aishells_list_can_be_named_itself(tmp_path, through_init):
    audio = {"wav/train/S0002/BAC009S0002W1.wav": None, "wav/test/S0764/BAC009S0764W1.wav": None}
    write(tmp_path / "c", audio | {"transcript/all.txt": f"BAC009S0002W1 {CHINESE[0]}\nBAC009S0764W1 {CHINESE[1]}\n"})
    assert summary(through_init(tmp_path / "c/transcript/all.txt"), "text", "speaker") == [
        ("BAC009S0002W1", "train", CHINESE[0], "S0002"),
        ("BAC009S0764W1", "test", CHINESE[1], "S0764"),
    ]


def fleurs_listing(number):
    text = ["Il a dit « 3 pommes ».", 'Elle lit "Candide" ce soir.', "Où est la gare ?"][number]
    plain = " ".join("".join(letter for letter in text.lower() if letter.isalnum() or letter == " ").split())
    return f"7\t10{number}.wav\t{text}\t{plain}\t{' '.join(plain.replace(' ', '|'))} |\t16000\tFEMALE\n"


@pytest.mark.parametrize("layout", ["lhotse", "loose", "packed"])
def test_fleurs(tmp_path, recipes, layout):
    layouts = {"lhotse": {}, "loose": {}, "packed": {}}
    for number, split in enumerate(["train", "dev", "test"]):
        listing, audio = fleurs_listing(number), f"{split}/10{number}.wav"
        layouts["lhotse"] |= {f"metadata/fr_fr/{split}.tsv": listing, f"fr_fr/{audio}": None}
        layouts["loose"] |= {f"fr_fr/{split}.tsv": listing, f"fr_fr/audio/{audio}": None}
        layouts["packed"] |= {f"data/fr_fr/{split}.tsv": listing, f"data/fr_fr/audio/{split}.tar.gz": {audio: None}}
    theirs = recipes.prepare_fleurs(write(tmp_path / "theirs", layouts["lhotse"]), tmp_path / "out", "fr_fr")["fr_fr"]
    pipeline, warnings = init(write(tmp_path / "fleurs", layouts[layout]), tmp_path)
    assert summary(rows_of(pipeline), "text", "lang", "speaker") == [
        (*row, "fr-FR", None) for row in reference(theirs, "text")
    ]
    assert (built(pipeline)["test"], warnings) == (["où est la gare"], [])


@pytest.mark.parametrize("suffix", ["flac", "opus"])
def test_mls(tmp_path, recipes, through_init, suffix):
    files = {
        "metainfo.txt": lines(
            ["SPEAKER | GENDER | PARTITION", *(f"{n}7 | F | train | 1.5 | 4 | A Title" for n in "123")]
        )
    }
    for number, split in enumerate(["train", "dev", "test"], 1):
        name = f"{number}7_40_000000"
        files[f"{split}/audio/{number}7/40/{name}.{suffix}"] = None
        files[f"{split}/transcripts.txt"] = f"{name}\tder {number}te satz steht hier\n"
        files[f"{split}/segments.txt"] = f"{name}\thttp://localhost/book.mp3\t10.5\t11.5\n"
    files["train/limited_supervision/1hr/0/handles.txt"] = "17_40_000000\n"
    corpus = write(tmp_path / f"mls/mls_german{'_opus' * (suffix == 'opus')}", files)
    rows = through_init(corpus)
    assert summary(rows, "speaker", "lang") == [
        (f"{number}7_40_000000", split, f"{number}7", "de") for number, split in enumerate(["train", "dev", "test"], 1)
    ]
    if suffix == "flac":
        theirs = recipes.prepare_mls(corpus.parent, opus=False)["german"]
        assert summary(rows, "text", "speaker") == reference(theirs, "text", "speaker")


@pytest.mark.parametrize("own_files", [True, False])
def test_libritts(tmp_path, recipes, through_init, own_files):
    files = {"SPEAKERS.txt": ";ID |SEX| SUBSET |MINUTES| NAME\n1 | F | dev-clean | 25.03 | Some One\n"}
    files["eval_sentences10.tsv"] = "0_5_000001_000000\tSome sentence to listen to.\n"
    subsets = {"train-clean-100": "train", "train-other-500": "train", "dev-clean": "dev-clean"}
    for number, subset in enumerate(subsets):
        name, folder = f"{number}_5_000001_000000", f"{subset}/{number}/5"
        raw, spelt = f'"Mr. Brown has {number} hats.', f'"mister Brown has {["no", "one", "two"][number]} hats.'
        files |= {f"{folder}/{name}.wav": None, f"{folder}/._{name}.wav": "junk"}
        files[f"{folder}/{number}_5.trans.tsv"] = f"{name}\t{raw}\t{spelt}\n"
        files[f"{folder}/{number}_5.book.tsv"] = f"{name}\t{raw}\t{spelt}\ttrue\t0\t1.0\t9.5\n"
        if own_files:
            files |= {f"{folder}/{name}.original.txt": raw, f"{folder}/{name}.normalized.txt": spelt}
    theirs = recipes.prepare_libritts(corpus := write(tmp_path / "LibriTTS_R", files), list(subsets))
    expected = [
        row for subset, split in subsets.items() for row in reference({split: theirs[subset]}, "text", "speaker")
    ]
    assert summary(through_init(corpus), "text", "speaker") == expected


def giga(root, present=("a", "b", "c")):
    def segment(name, start, text, *subsets):
        span = {"begin_time": start, "end_time": start + 0.5}
        return {"sid": name, "speaker": "N/A", **span, "text_raw": "", "text_tn": text, "subsets": subsets}

    segments = {
        "a": [segment("a0", 0, "WELL <COMMA> IT'S ON <PERIOD>", "{XL}", "{XS}"), segment("a1", 0.5, "NOT USED")],
        "b": [segment("b0", 0.25, "IS IT <QUESTIONMARK> YES <EXCLAMATIONPOINT>", "{XL}")],
        "c": [segment("c0", 0, "<MUSIC>", "{DEV}"), segment("c1", 0.5, "GO ON <NOISE> NOW", "{DEV}")],
    }
    audios = [{"aid": aid, "path": f"audio/podcast/{aid}.opus", "segments": own} for aid, own in segments.items()]
    manifest = json.dumps({"dataset": "GigaSpeech", "language": "EN", "audios": audios}, indent=2)
    return write(root, {"GigaSpeech.json": manifest} | {f"audio/podcast/{aid}.opus": None for aid in present})


@pytest.mark.parametrize("name", ["", "GigaSpeech.json"])
def test_gigaspeech(tmp_path, monkeypatch, name):
    monkeypatch.setattr(gigaspeech, "_BLOCK_CHARACTERS", 50)
    monkeypatch.setattr(gigaspeech, "_BATCH_ROWS", 1)
    pipeline, _ = init(giga(tmp_path / "c") / name, tmp_path)
    names = ("id", columns.SPLIT, "text", "offset", "duration", "lang", "speaker", columns.PROBLEM)
    assert [tuple(map(row.get, names)) for row in rows_of(pipeline)] == [
        ("a0", "train", "WELL, IT'S ON.", 0, 0.5, "en", None, None),
        ("b0", "train", "IS IT? YES!", 0.25, 0.5, "en", None, None),
        ("c0", "dev", "", 0, 0.5, "en", None, "skipped"),
        ("c1", "dev", "GO ON NOW", 0.5, 0.5, "en", None, None),
    ]
    assert built(pipeline) == {"train": ["well it's on", "is it yes"], "dev": ["go on now"]}


def test_gigaspeechs_subsets_are_never_mixed(tmp_path, read, through_init):
    corpus = giga(tmp_path / "c", present="ac")
    assert [row["id"] for row in through_init(corpus)] == ["a0", "c0", "c1"]
    assert [row["id"] for row in read(corpus, split="train")] == ["a0", "b0"]
    with pytest.raises(PrepError, match="Choose one with `split:`"):
        read(corpus)
    with pytest.raises(PrepError, match="has no subset 'm'"):
        read(corpus, split="M")
    manifest = corpus / "GigaSpeech.json"
    manifest.write_text(manifest.read_text()[:-200])
    with pytest.raises(PrepError, match="damaged or cut short"):
        read(corpus, split="XL")


def test_thchs_30_has_no_test_file_in_training(tmp_path, recipes, through_init):
    files = {}
    for (split, name), text in zip({"train": "A11_0", "dev": "A2_1", "test": "D4_750"}.items(), CHINESE, strict=False):
        files |= {f"data/{name}.wav": None, f"data/{name}.wav.trn": f"{text}\njin1 tian1\nj in1 t ian1\n"}
        files |= {f"{split}/{name}.wav": None, f"{split}/{name}.wav.trn": f"../data/{name}.wav.trn\n"}
    corpus = write(tmp_path / "c/data_thchs30", files)
    assert summary(through_init(corpus), "text", "speaker") == reference(
        recipes.prepare_thchs_30(corpus.parent), "text", "speaker"
    )


def test_cmu_arctic_takes_each_speakers_prompts_and_not_their_phones(tmp_path, recipes, through_init):
    files = {}
    for speaker, text in zip(["slt", "bdl"], ENGLISH, strict=False):
        top = f"cmu_us_{speaker}_arctic"
        files |= {f"{top}/wav/arctic_a0001.wav": None, f"{top}/etc/txt.done.data": f'( arctic_a0001 "{text}" )\n'}
        files[f"{top}/lab/arctic_a0001.lab"] = "#\n0.18 125 pau\n0.32 125 dh\n0.39 125 ax\n"
    theirs = recipes.prepare_cmu_arctic(corpus := write(tmp_path / "c", files))
    assert summary(through_init(corpus), "text", "speaker") == reference({"train": theirs}, "text", "speaker")


def test_aishell_3_loses_its_pinyin(tmp_path, through_init):
    files = {"spk-info.txt": "# speakers\nSSB0005\tB\tfemale\tnorth\n"}
    files["train/label_train-set.txt"] = "# labels\nSSB00050001|ni3 hao3 % ma5 $|你好%吗$\n"
    for split, name, text in [
        ("train", "SSB00050001", "你 ni3 好 hao3 吗 ma5"),
        ("test", "SSB00090002", "再 zai4 见 jian4"),
    ]:
        files |= {f"{split}/wav/{name[:7]}/{name}.wav": None, f"{split}/content.txt": f"{name}.wav\t{text}\n"}
    assert summary(through_init(write(tmp_path / "c", files)), "text", "speaker") == [
        ("SSB00050001", "train", "你好吗", "SSB0005"),
        ("SSB00090002", "test", "再见", "SSB0009"),
    ]


@pytest.mark.parametrize(
    ("audio", "listing", "line", "speaker", "lang"),
    [
        ("jsut_ver1.1/basic5000/wav/BASIC5000_000{}", "../transcript_utf8.txt", "{name}:{text}", None, "ja"),
        ("wavs/guf_01063_0007662457{}", "../line_index.tsv", "{name}\t{text}", "guf_01063", None),
        ("wef_12484_0148282961{}", "line_index.csv", "EN000{number}, {name}, {text}", "wef_12484", None),
        ("data/0a/0a9f{}", "../../utt_spk_text.tsv", "{name}\t7f2c1\t{text}", "7f2c1", None),
        ("wav/14_3466/14_3466_{}", "../../TRANS.txt", "{name}.wav\t14_3466\t{text}", "14_3466", None),
        ("x/de_DE/by_book/female/eva_k/a_book/wavs/b_{}", "../metadata.csv", "{name}|{text}|{text}", "eva_k", "de"),
        ("de_DE/by_book/male/karl/a_book/wavs/b_{}", "../metadata.csv", "{name}|{text}|{text}", "karl", "de"),
        ("wav/an25{}-fash-b", "../etc/an4.transcription", "<s> {text} </s> ({name})", None, None),
        ("spk_3/wav/b000{}", "../etc/PROMPTS", "spk_3/mfc/{name} {text}", "spk_3", None),
    ],
)
def test_corpora_with_one_list(tmp_path, through_init, audio, listing, line, speaker, lang):
    paths = [audio.format(number) for number in range(len(ENGLISH))]
    names = [path.rpartition("/")[2] for path in paths]
    corpus = write(tmp_path / "c", {f"{path}.wav": None for path in paths})
    listed = [line.format(name=name, text=ENGLISH[number], number=number) for number, name in enumerate(names)]
    write((corpus / paths[0]).parent, {listing: lines(reversed(listed))})
    expected = [(name, "train", text, speaker, lang) for name, text in zip(names, ENGLISH, strict=True)]
    assert summary(through_init(corpus), "text", "speaker", "lang") == expected
