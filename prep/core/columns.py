"""Names of the columns in the table of rows that sources make and stages extend.

Names that start with `row.`, `audio.` or `video.` are details: where a row came from and what was
measured on it. They are stored with a version, but do not count towards its id, and `prep.load`
shows them only when asked.
"""

# What users see. Each but `id` is absent when no source or stage supplies it.
ID = "id"  # string, unique within its split
TEXT = "text"  # string; null where the row has no transcript
LABELS = "labels"  # list<int32>
OFFSET = "offset"  # float64 seconds; null for a whole file
DURATION = "duration"  # float64 seconds: the manifest's until media is loaded, then measured
RECORDING = "recording"  # string: the id of the row that this one was cut from
SEGMENTS = "segments"  # list<struct>: the rows of a merged window, with `start` and `end` in seconds from its start
SPEAKER = "speaker"  # string
LANG = "lang"  # string
MODEL_LABELLED = "model_labelled"  # bool: a model wrote the transcript
CONFIDENCE = "confidence"  # float64 from 0 to 1: that model's mean probability of a token
AUDIO = "audio"  # reference into a pack
VIDEO = "video"  # reference into a pack
AUDIO_PATH = "audio_path"  # string, relative to the source's root; gives way to `audio`
VIDEO_PATH = "video_path"  # string, relative to the source's root; gives way to `video`

# On every row.
SPLIT = "row.split"  # string
TRAINING = "row.training"  # bool: the split is for training
SOURCE_FILE = "row.file"  # string: absolute path of the manifest
SOURCE_LINE = "row.line"  # int64, from 1; the record's number where the format has no lines

# Where a source supplies them.
PROBLEM = "row.problem"  # string: reason code of a row that could not be read, else null
PROBLEM_DETAIL = "row.problem_detail"  # string
STATED_DURATION = "row.stated_duration"  # float64 seconds: the manifest's, which is a segment's length
WEIGHT = "row.weight"  # float64: the row's share of all draws when sources are mixed by weight
MIX = "row.mix"  # int32: the number of its source, among those that are mixed by weight
MIX_WEIGHT = "row.mix_weight"  # float64: the weight of that source as a whole
AUDIO_FILE = "audio.file"  # string: absolute path
AUDIO_MEMBER = "audio.member"  # string: where in that file the media lies; null if it is the file itself
AUDIO_CHANNEL = "audio.channel"  # int32, from 0; null leaves the choice to load_audio
VIDEO_FILE = "video.file"  # string: absolute path of a video or of a folder of frames
VIDEO_MEMBER = "video.member"
TIMED_TEXT = "row.timed_text"  # bool: the rows of its file mark all the speech in it, as subtitles do

# Measured by a step that reads all of a row's file, or of its span.
RECORDING_SECONDS = "audio.recording_seconds"  # float64

# Given to a stage that merges rows.
ADJOINS = "row.adjoins"  # bool: it follows the row before it in one recording, with no other row between them

# Measured by load_audio and load_video.
SAMPLE_RATE = "audio.rate"  # int32 Hz, as stored
SAMPLES = "audio.samples"  # int64
FRAMES = "video.frames"  # int64
FPS = "video.fps"  # float64 frames per second, as stored
SOURCE_FPS = "video.source_fps"  # float64: the file's average, or the rate declared for a folder
DRIFT = "video.drift"  # float64 seconds of audio with no video (negative: the reverse), before aligning
FACES = "video.faces"  # int32: the most faces seen at once, where the mouth was detected
AV_SHIFT = "video.shift"  # float64 seconds of late audio (negative: early) that load_video made up for
AV_OFFSET = "video.av_offset"  # float64 seconds by which the stored audio is late; null where that cannot be told
AV_CONFIDENCE = "video.av_confidence"  # float64: the probability that this is right
AV_CHANGE = "video.av_change"  # float64 seconds by which it grows through the recording; null unless it surely does
AV_POOL = "video.av_pool"  # string: `recording`, `speaker` or `source`, over whose rows it was measured

# What the report's checks read. Those of audio describe it as loaded, before any stage changed it.
SOURCE_RATE = "audio.source_rate"  # int32 Hz
SOURCE_CHANNELS = "audio.source_channels"  # int32
SOURCE_CODEC = "audio.source_codec"  # string
SOURCE_SECONDS = "audio.source_seconds"  # float64
CLIPPED = "audio.clipped"  # float32: the share of samples that are cut off
LEVEL = "audio.level"  # float32 dBFS: the RMS of the loudest tenth of a second
SOUNDING = "audio.sounding"  # float32: the share of the row within 35 dB of that level
SPEECH = "audio.speech"  # float32 seconds of clear speech; null where the levels leave no doubt that there is some
BANDWIDTH = "audio.bandwidth"  # float32 Hz
FINGERPRINT = "audio.fingerprint"  # 32 bytes that survive gain and lossy coding; null for silence and tones
TRIMMED_BEFORE = "audio.trimmed_before"  # float64 seconds that trim_silence cut off the start
STILL = "video.still_frames"  # int32: the longest run of frames in which nothing moves
GARBLED = "row.garbled"  # string: mojibake in the transcript as read; absent if no row has any
WANTS_LANG = "row.wants_lang"  # string: the likely `lang`, or "", of a row that clean_text may misspell for lack of one
UNSPELT = "row.unspelt"  # bool: numbers_to_words has left digits or signs in it
UNKNOWN_TOKENS = "row.unknown_tokens"  # int32
MISMATCH = "row.mismatch"  # bool: the transcript is too far from what `transcribe` recognised
HYPOTHESIS = "hypothesis"  # string: the text that it recognised
HYPOTHESIS_LANG = "row.hypothesis_lang"  # string: the language that it was told, or detected
DETECTED_LANGS = "row.detected_langs"  # list<struct<code, probability>>: the likeliest, by the model's own codes
POOLED_LANG = "row.pooled_lang"  # string: the model's code for its recording's language, where that overrules its own
HYPOTHESIS_CONFIDENCE = "row.hypothesis_confidence"  # float64, as `confidence`
NO_SPEECH = "row.no_speech"  # float64: Whisper's probability that the row holds no speech
UNFINISHED = "row.unfinished"  # bool: the model was still writing at its limit of tokens
WORDS = "row.words"  # int32: in the transcript as scored; null where its words have no spaces between them
CHARACTERS = "row.characters"  # int32: the same, without white space
FILLED = "row.filled"  # bool: the transcript is the hypothesis
WER, CER, MER = "wer", "cer", "mer"  # float64: its error rates against the transcript

DETAIL_PREFIXES = ("row.", "audio.", "video.")

# Of each line in rejected.jsonl.
REJECTED_FIELDS = ("id", "split", "source", "stage", "reason", "detail")
REJECTED_VALUES = "values"  # struct of float64: the numbers behind a rejection, where its stage gives any

# The built-in stage that gives each column.
WRITTEN_BY = {AUDIO: "load_audio", VIDEO: "load_video", LABELS: "tokenize", MISMATCH: "transcribe"}
# A manifest may have a `mos` or `snr` of its own, so they have no constants here, which would reserve the names.
WRITTEN_BY |= dict.fromkeys(("mos", "snr", "row.mos_signal"), "score_quality")


def is_detail(column: str) -> bool:
    return column.startswith(DETAIL_PREFIXES)
