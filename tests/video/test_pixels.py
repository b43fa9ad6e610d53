"""Frames agree with torchvision's grey and anti-aliased resize, within the tolerances of docs/video.md."""

from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from av.video.reformatter import Interpolation
from PIL import Image, ImageOps
from torchvision.transforms.v2 import functional
from video.footage import Built, cut, numbered, video, write_folder, write_video

from prep.media.video.resample import Box, resample
from prep.stages.load_video import LoadVideo


def scene(height=120, width=160):
    """Strong, smooth colours under fine detail."""
    rng = np.random.default_rng(1)
    colours = Image.fromarray(rng.integers(40, 215, (4, 5, 3), np.uint8)).resize((width, height), Image.BICUBIC)
    return (np.asarray(colours) + rng.integers(-15, 15, (height, width, 1))).clip(0, 255).astype(np.uint8)


def reference(frames, size, grey=True):
    tensor = torch.tensor(np.array(frames)).permute(0, 3, 1, 2).float()
    return functional.resize(functional.rgb_to_grayscale(tensor) if grey else tensor, size, antialias=True).numpy()


def exact_rgb(path):
    flags = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24", interpolation=flags) for frame in container.decode(video=0)]


def loaded(path, **options):
    return cut(path, [()], **options)[0].payload


def check_video(got, expected):
    error = np.abs(got - expected)
    assert error.mean() < 0.7
    assert error[..., 1:-1, 1:-1].max() <= 3


@pytest.mark.parametrize("color", ["grey", "rgb"])
@pytest.mark.parametrize(
    ("source", "size"),
    [
        ((120, 160), [32, 32]),
        ((611, 777), [96, 50]),
        ((30, 41), [88, 96]),
        ((128, 128), [32, 32]),
        ((1081, 1443), [32, 32]),
    ],
)
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_pictures(tmp_path, suffix, source, size, color):
    folder = write_folder(tmp_path / "a", [scene(*source)], suffix)
    got = loaded(folder, size=size, color=color)
    assert got.dtype == np.uint8
    error = np.abs(got - reference([Image.open(folder / f"1.{suffix}")], size, color == "grey"))
    is_decoded_smaller = suffix == "jpg" and source[0] >= 4 * size[0]
    assert error.mean() < (1 if is_decoded_smaller else 0.4)
    assert error.max() <= (8 if is_decoded_smaller else 1.5)


def tag(**values):
    return lambda stream: [setattr(stream.codec_context, name, value) for name, value in values.items()]


@pytest.mark.parametrize("color", ["grey", "rgb"])
@pytest.mark.parametrize(
    "encoding",
    [{}, {"pix_fmt": "yuvj420p"}, {"pix_fmt": "yuv420p10le"}, {"pix_fmt": "yuv444p"}, {"prepare": tag(colorspace=1)}],
    ids=["limited", "full", "10-bit", "444", "bt709"],
)
def test_videos(tmp_path, encoding, color):
    path = write_video(tmp_path / "a.mp4", [scene()] * 2, options={"crf": "1"}, **encoding)
    got = loaded(path, size=[48, 56], color=color)
    check_video(got, reference(exact_rgb(path), [48, 56], color == "grey"))
    # FFmpeg is in that reference too, so compare with what went into the encoder as well.
    assert np.abs(got - reference([scene()], [48, 56], color == "grey")).mean() < 1.2
    cropped = loaded(path, size=[40, 50], color=color, mouth={"box": [71, 33, 50, 40]})
    check_video(cropped, reference(exact_rgb(path), [120, 160], color == "grey")[..., 33:73, 71:121])


def test_grid(tmp_path, real_data):
    paths = sorted((real_data / "grid").glob("*.mpg"))[::7]
    built = Built(tmp_path, list(map(str, paths)), "load_audio", "load_video")
    for path in paths:
        row = built.kept[str(path)]
        rgb = np.array(exact_rgb(path))
        expected = reference(rgb, [96, 96])
        assert np.abs(row["video"] - expected).mean() < 2
        # Parts of the blue screen lie outside RGB's range, so the reference clips them.
        is_clipped = reference((rgb == 0) | (rgb == 255), [96, 96]) > 0
        check_video(np.where(is_clipped, expected, row["video"]), expected)
        assert row["audio"].shape == (48000,)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_rotation_metadata(tmp_path, turns, mirrored):
    stored = np.rot90(scene()[:, ::-1] if mirrored else scene(), -turns)
    path = write_video(
        tmp_path / "a.mp4",
        [stored],
        options={"crf": "1"},
        prepare=lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored),
    )
    upright = reference([scene()], [120, 160])
    assert np.abs(loaded(path, size="source") - upright).mean() < 1.5
    assert np.abs(loaded(path, size=[20, 30], mouth={"box": [9, 70, 30, 20]}) - upright[..., 70:90, 9:39]).mean() < 1.5


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    folder = write_folder(tmp_path / "a", [scene()], exif=exif)
    upright = ImageOps.exif_transpose(Image.open(folder / "1.jpg"))
    assert np.abs(loaded(folder, size=[44, 50]) - reference([upright], [44, 50])).max() <= 1.5


def test_mixed_kinds_and_sizes_in_one_folder(tmp_path):
    (folder := tmp_path / "a").mkdir()
    colour = Image.fromarray(scene())
    grey, palette = colour.convert("L"), colour.quantize()
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(folder / "1.png")
    colour.convert("RGBA").save(folder / "2.PNG")
    palette.save(folder / "3.png")
    grey.convert("LA").save(folder / "4.png")
    colour.save(folder / "5.jpg", "PNG")
    colour.convert("CMYK").save(folder / "6.jpeg", quality=100)
    colour.resize((320, 200)).save(folder / "7.jpg", quality=100, progressive=True)
    (folder / "._1.png").write_bytes(b"junk")
    errors = np.abs(loaded(folder, size=32) - reference([colour], [32, 32])).mean(axis=(1, 2, 3))
    assert len(errors) == 7
    assert errors.max() < 1.5
    write_folder(tmp_path / "b", [scene()])
    assert Built(tmp_path, ["a", "b"], video(size="source")).reasons == {"a": "mixed_sizes"}


def test_a_box_between_pixels_matches_pillow():
    pixels = scene(400, 500)[..., 0]
    expected = Image.fromarray(pixels).resize((64, 48), Image.BILINEAR, (30.25, 60.5, 430.75, 300))
    assert np.abs(resample(pixels, (48, 64), Box(30.25, 60.5, 400.5, 239.5)) - np.array(expected, int)).max() <= 1


def test_golden_output_of_this_extractor_version(tmp_path):
    """If this changes, cached rows are stale: raise LoadVideo.version."""
    frames = [frame[:16] for frame in numbered(7)]
    path = write_video(tmp_path / "a.mp4", frames, fps=Fraction(30000, 1001), options={"qp": "0"})
    from_file = loaded(path, size=[1, 3]).ravel().tolist()
    from_folder = loaded(write_folder(tmp_path / "a", frames, "png"), size=[1, 3], folder_fps=30).ravel().tolist()
    assert LoadVideo.version == 6
    assert from_file == [20, 20, 20, 87, 20, 20, 78, 21, 20, 67, 36, 20, 135, 36, 20, 125, 37, 20]
    assert from_folder == [20, 20, 20, 67, 20, 20, 86, 21, 20, 74, 36, 20, 121, 36, 20, 140, 37, 20]
