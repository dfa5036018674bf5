import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image, ImageCms, PngImagePlugin
from sklearn.cluster import KMeans as Peer
from sklearn.datasets import load_sample_image
from typer.testing import CliRunner

from clustrax.cli import app

PHOTO = load_sample_image("china.jpg")[::8, ::8]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return CliRunner().invoke(app, ["quantize", *arguments], catch_exceptions=False)


def quantized(image, k=4, name="in.png", **options):
    image.save(name, **options)
    result = run(name, "-k", str(k), "--out", "out.png")
    assert (result.exit_code, result.stderr) == (0, "")
    with Image.open("out.png") as out:
        return out.convert("RGB") if out.mode == "P" else out.copy()


def colors(image):
    pixels = np.atleast_3d(image)
    return len(np.unique(pixels.reshape(-1, pixels.shape[2]), axis=0))


def test_a_photo_gets_k_good_colors():
    out = quantized(Image.fromarray(PHOTO))
    assert colors(out) == 4
    with Image.open("out.png") as file:
        assert file.mode == "P"
    best = Peer(4, n_init=10, random_state=0).fit(PHOTO.reshape(-1, 3)).inertia_
    assert ((np.asarray(out, float) - PHOTO) ** 2).sum() < 1.05 * best


@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
def test_gray_stays_gray_at_its_depth(depth):
    gray = PHOTO[..., 0].astype(depth) * (np.iinfo(depth).max // 255)
    out = np.asarray(quantized(Image.fromarray(gray)))
    assert (out.dtype, out.shape, colors(out)) == (depth, gray.shape, 4)
    assert abs(out.astype(float) - gray).mean() < 0.07 * np.iinfo(depth).max


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_alpha_is_kept_and_hidden_pixels_get_no_say(mode):
    pixels = np.array(Image.fromarray(PHOTO).convert(mode))
    pixels[:20, :, -1], pixels[20:30, :, -1] = 0, 128
    out = quantized(Image.fromarray(pixels))
    assert out.mode == mode
    assert_array_equal(np.asarray(out)[..., -1], pixels[..., -1])
    pixels[:20, :, :-1] = 7
    assert_array_equal(np.asarray(quantized(Image.fromarray(pixels)))[20:], np.asarray(out)[20:])


def test_a_palettes_transparency_is_kept():
    image = Image.fromarray(PHOTO).quantize(32)
    out = quantized(image, name="in.gif", transparency=3)
    assert_array_equal(np.asarray(out)[..., 3] == 0, np.asarray(image) == 3)


def test_exif_rotation_is_applied_once():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright = np.rot90(quantized(Image.fromarray(PHOTO), name="in.jpg"), -1)
    out = quantized(Image.fromarray(PHOTO), name="in.jpg", exif=exif)
    assert_array_equal(out, upright)
    assert ExifTags.Base.Orientation not in out.getexif()


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_a_rotated_tiff_is_not_scrambled(mode):
    image = Image.fromarray(PHOTO // 128 * 255).convert(mode)
    out = quantized(image, 16, "in.tif", tiffinfo={ExifTags.Base.Orientation: 6})
    assert_array_equal(out, np.rot90(image, -1))


def test_a_full_palette_is_exact():
    pixels = np.random.default_rng(0).integers(100, 110, (16, 16, 3), np.uint8)
    assert_array_equal(quantized(Image.fromarray(pixels), 256), pixels)


def test_gamma_is_kept():
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", (100_000).to_bytes(4))
    assert quantized(Image.fromarray(PHOTO), pnginfo=chunks).info["gamma"] == 1


def test_a_color_profile_is_kept():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert quantized(Image.fromarray(PHOTO), icc_profile=profile).info["icc_profile"] == profile


@pytest.mark.parametrize(("mode", "name"), [("1", "in.png"), ("CMYK", "in.tif"), ("P", "in.bmp")])
def test_a_picture_with_few_colors_is_unchanged(mode, name):
    image = Image.fromarray(PHOTO // 128 * 255).convert(mode)
    assert_array_equal(quantized(image, 16, name).convert("RGB"), image.convert("RGB"))


@pytest.mark.parametrize(
    ("source", "out", "message"),
    [
        ("missing.png", "out.png", "Cannot read missing.png: No such file"),
        ("text.png", "out.png", "Cannot read text.png: it is not a picture"),
        ("cut.png", "out.png", "truncated"),
        ("moving.gif", "out.png", "several frames"),
        ("floats.tif", "out.png", "floats"),
        ("in.png", "./in.png", "overwrite the input"),
        ("in.png", "out.jpg", "must name a .png"),
        ("in.png", "nowhere/out.png", "Cannot write nowhere"),
    ],
)
def test_a_mistake_gets_one_line_and_loses_nothing(tmp_path, source, out, message):
    image = Image.fromarray(PHOTO)
    image.save("in.png")
    image.save("moving.gif", save_all=True, append_images=[image.rotate(90)])
    image.convert("F").save("floats.tif")
    (tmp_path / "cut.png").write_bytes((tmp_path / "in.png").read_bytes()[:2000])
    (tmp_path / "text.png").write_text("not a picture")
    (tmp_path / "out.png").write_text("an earlier result")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run(source, "--out", out)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.slow
def test_a_terminal_shows_progress():
    pty = pytest.importorskip("pty")
    Image.fromarray(load_sample_image("china.jpg")).save("in.png")
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "clustrax", "quantize", "in.png", "-k64", "--out", "out.png"]
    shown = b""
    with subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        with open(screen, "rb", 0) as stream, pytest.raises(OSError, match="Input/output"):  # noqa: PT012
            while True:
                shown += stream.read(4096)
    assert process.returncode == 0
    assert b"Iterating" in shown
