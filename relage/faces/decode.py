"""Decoding of any supported image to an 8-bit RGB array."""

import io
import os
import warnings
from contextlib import suppress
from typing import IO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from relage.errors import RelageError, summarize_error
from relage.faces.metadata import JPEG_SIGNATURE, PNG_SIGNATURE, strip_metadata

ImageSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

MAX_PIXELS = 150_000_000
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF"]
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
JPEG_END_MARKER = b"\xff\xd9"
INTEGER_BIT_DEPTHS = (8, 12, 16)
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

with suppress(ImportError):  # the extra 'heic'
    import pillow_heif

    pillow_heif.register_heif_opener()
    FORMATS.append("HEIF")
warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_PIXELS is the limit
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")


class ImageDecodeError(RelageError):
    """The input cannot be decoded as an image."""


def decode_image(source: ImageSource) -> np.ndarray:
    """Return `source` as [height, width, 3] uint8 RGB, with its EXIF orientation applied."""
    try:
        return np.asarray(_convert_to_rgb(_apply_orientation(_load_image(source))))
    except ImageDecodeError:
        raise
    except Image.DecompressionBombError as error:
        raise ImageDecodeError(f"more than {MAX_PIXELS // 10**6} megapixels") from error
    except Exception as error:  # on a corrupt file, Pillow's plugins raise nearly any type
        message = getattr(error, "strerror", None) or summarize_error(error)
        raise ImageDecodeError(message) from error


def _load_image(source: ImageSource) -> Image.Image:
    if isinstance(source, Image.Image):
        return _load_pixels(source)
    if isinstance(source, np.ndarray):
        has_image_shape = source.ndim == 2 or (source.ndim == 3 and source.shape[2] in (3, 4))
        if source.dtype != np.uint8 or not has_image_shape or source.size == 0:
            raise ImageDecodeError(
                f"an array must be uint8 [height, width, 3], got {source.dtype} {[*source.shape]}"
            )
        return _load_pixels(Image.fromarray(source))
    if not isinstance(source, str | bytes | os.PathLike):
        raise ImageDecodeError(
            f"expected a path, bytes, a PIL image or an array, got {type(source).__name__}"
        )
    try:
        return _read_file(io.BytesIO(source) if isinstance(source, bytes) else source)
    except (OSError, ValueError, SyntaxError) as error:
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:  # noqa: PTH123
            return _recover_image(file, error)


def _read_file(file: str | os.PathLike[str] | IO[bytes]) -> Image.Image:
    with Image.open(file, formats=FORMATS) as image:
        return _load_pixels(image)


def _load_pixels(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if image.width * image.height == 0:
        raise ImageDecodeError(f"the image is empty: {image.width}×{image.height} pixels")
    image.load()
    return image


def _recover_image(file: IO[bytes], error: Exception) -> Image.Image:
    """Decode a file that Pillow rejected with `error`, provided that its pixels are intact."""
    header = file.read(12)
    if header[8:] in HEIF_BRANDS and "HEIF" not in FORMATS:
        raise ImageDecodeError("HEIC needs the extra 'heic': pip install '.[heic]' in a clone")
    if not header.startswith((JPEG_SIGNATURE, PNG_SIGNATURE)):
        raise ImageDecodeError("not an image") if type(error) is UnidentifiedImageError else error
    content = strip_metadata(header + file.read())
    try:
        with suppress(OSError):
            return _read_file(io.BytesIO(content))
        # Only the end marker is missing if the decoder never reads what is inserted before it.
        content = content.rstrip(b"\xff")  # it would turn the padding into a marker
        image, *padded_images = (
            _read_file(io.BytesIO(content + padding + JPEG_END_MARKER))
            for padding in (b"", b"\x55" * 64, b"\xaa" * 64)
        )
    except UnidentifiedImageError:
        raise ImageDecodeError("the file's header is truncated or corrupt") from error
    if any(padded.tobytes() != image.tobytes() for padded in padded_images):
        raise error
    return image


def _apply_orientation(image: Image.Image) -> Image.Image:
    """Unlike `ImageOps.exif_transpose`, tolerate malformed EXIF data and never rewrite it."""
    try:
        method = TRANSPOSE_BY_ORIENTATION[image.getexif()[ExifTags.Base.Orientation]]
    except Exception:
        return image
    return image.transpose(method)


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    # Pillow's conversion clips 16-bit grayscale to white, and drops alpha without compositing.
    if image.mode.startswith("I"):
        image = Image.fromarray(_scale_to_uint8(np.asarray(image)))
    elif image.mode == "F":
        raise ImageDecodeError("floating-point pixels have no known range; save it as 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _scale_to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Pillow's integer modes do not record a bit depth, so use the smallest one that fits."""
    minimum, maximum = int(pixels.min()), int(pixels.max())
    for bit_depth in INTEGER_BIT_DEPTHS:
        if minimum >= 0 and maximum < 2**bit_depth:
            return (pixels >> (bit_depth - 8)).astype(np.uint8)
    raise ImageDecodeError(f"expected pixel values from 0 to 65535, got {minimum} to {maximum}")
