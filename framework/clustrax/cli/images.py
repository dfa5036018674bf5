"""Pictures as arrays, to and from files."""

import io
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt, UInt8
from PIL import Image, ImageCms, ImageOps, PngImagePlugin, UnidentifiedImageError

from clustrax.files import replacing


class Picture(NamedTuple):
    colors: UInt[np.ndarray, "height width channels"]  # Gray, of 8 or 16 bits, or RGB.
    alpha: UInt8[np.ndarray, "height width"] | None
    profile: bytes | None  # The ICC profile that says what the numbers mean.
    gamma: float | None = None  # A PNG's older way to say so.


def read(path: Path) -> Picture:
    """The picture as a viewer shows it."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            path.open(
                "rb"
            ) as stream,  # Given a path, Pillow maps rotated TIFFs at the wrong width.
            Image.open(stream) as file,
        ):
            # A camera's MPO file is one photo and its previews.
            if getattr(file, "n_frames", 1) > 1 and file.format not in ("MPO", "PSD"):
                raise ValueError("it has several frames; save the one you want as a still image")
            return _as_arrays(ImageOps.exif_transpose(file))._replace(gamma=file.info.get("gamma"))
    except UnidentifiedImageError as error:
        raise ValueError(f"Cannot read {path}: it is not a picture in a known format") from error
    except (OSError, ValueError, Image.DecompressionBombError, ImageCms.PyCMSError) as error:
        raise ValueError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from error


def _as_arrays(image: Image.Image) -> Picture:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):  # `convert` would clip these at 255.
        gray = np.asarray(image)
        if image.mode == "F" or gray.min() < 0 or gray.max() >= 2**16:
            raise ValueError("its pixels are floats or exceed 16 bits, which a PNG cannot hold")
        if "transparency" in image.info:
            alpha = np.where(gray == image.info["transparency"], 0, 255).astype(np.uint8)
            return Picture(np.rint(gray / 257).astype(np.uint8)[..., None], alpha, profile)
        return Picture(gray.astype(np.uint16)[..., None], None, profile)
    if image.mode in ("CMYK", "LAB"):  # Their profiles do not describe the RGB that we write.
        if profile and image.mode == "CMYK":
            source, target = io.BytesIO(profile), ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, source, target, outputMode="RGB") or image
        image, profile = image.convert("RGB"), None
    mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    if not image.has_transparency_data:
        return Picture(np.atleast_3d(np.asarray(image.convert(mode))), None, profile)
    pixels = np.asarray(image.convert(mode + "A"))
    return Picture(pixels[..., :-1], pixels[..., -1], profile)


def write(picture: Picture, out: Path) -> None:
    """Write a PNG whole or not at all."""
    colors, alpha, profile, gamma = picture
    pixels = colors if alpha is None else np.dstack([colors, alpha])
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if image.mode == "RGB" and (counts := image.getcolors(256)):  # A palette halves the size.
        # Not by `Image.quantize`, which may merge colors even if all would fit.
        palette, code = np.array(sorted(color for _, color in counts), np.uint8), [2**16, 2**8, 1]
        image = Image.fromarray(np.searchsorted(palette @ code, pixels @ code).astype(np.uint8))
        image.putpalette(palette.tobytes())
    chunks = PngImagePlugin.PngInfo()
    if gamma:
        chunks.add(b"gAMA", round(gamma * 100_000).to_bytes(4))
    with replacing(out) as draft:
        image.save(draft, "PNG", icc_profile=profile, pnginfo=chunks)
