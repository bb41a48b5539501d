import io
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from relage.faces import decode, image_files
from relage.faces.decode import ImageDecodeError, decode_image
from relage.faces.image_files import walk_images

PIXELS = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)
IMAGE = Image.fromarray(PIXELS)


def encode_image(image, image_format, **options):
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def build_gps_exif(tag, value_type, value_count, value):
    """Orientation 6, and one GPS entry of a nonstandard type."""
    main_directory = struct.pack("<H" + "HHII" * 2 + "I", 2, 274, 3, 1, 6, 34853, 4, 1, 38, 0)
    gps_directory = struct.pack("<HHHIII", 1, tag, value_type, value_count, 56, 0)
    return b"Exif\0\0II*\0" + struct.pack("<I", 8) + main_directory + gps_directory + value


def insert_png_chunk(chunk_type, data, crc=None):
    crc = zlib.crc32(chunk_type + data) if crc is None else crc
    content, header_size = encode_image(IMAGE, "PNG"), 33
    chunk = len(data).to_bytes(4) + chunk_type + data + crc.to_bytes(4)
    return content[:header_size] + chunk + content[header_size:]


JPEG = encode_image(IMAGE, "JPEG")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_exif_orientation_is_applied_once(orientation, image_format):
    tagged = IMAGE.copy()
    tagged.getexif()[274] = orientation
    content = encode_image(IMAGE, image_format, exif=tagged.getexif())
    expected = np.asarray(ImageOps.exif_transpose(tagged))
    np.testing.assert_array_equal(decode_image(content), expected)
    np.testing.assert_array_equal(decode_image(Image.open(io.BytesIO(content))), expected)


@pytest.mark.parametrize(
    "entry", [(6, 10, 1, struct.pack("<ii", -12, 1)), (7, 2, 9, b"12:30:01\0")]
)
def test_nonstandard_gps_entry_does_not_lose_the_orientation(entry):
    content = encode_image(IMAGE, "JPEG", exif=build_gps_exif(*entry))
    np.testing.assert_array_equal(decode_image(content), np.rot90(decode_image(JPEG), -1))


@pytest.mark.parametrize(
    "content",
    [
        JPEG[:-2],
        encode_image(IMAGE, "JPEG", progressive=True)[:-2],
        encode_image(IMAGE, "JPEG", dpi=(72, 72), exif=b"Exif\0\0<x>text</x>"),
        JPEG[:2] + b"\xff\xe2\x00\x0eICC_PROFILE\0" + JPEG[2:],
    ],
    ids=["no_end_marker", "progressive_no_end_marker", "exif_is_not_tiff", "short_icc_profile"],
)
def test_jpeg_with_intact_pixels_decodes(content):
    np.testing.assert_array_equal(decode_image(content), decode_image(JPEG))


def test_png_with_intact_pixels_decodes(tmp_path):
    metadata = PngImagePlugin.PngInfo()
    metadata.add_itxt("XML:com.adobe.xmp", "<li>an edit</li>" * 80_000, zip=True)
    IMAGE.save(tmp_path / "large_xmp.png", pnginfo=metadata)
    bad_crc, short_chunk = insert_png_chunk(b"tEXt", b"a\0b", 0), insert_png_chunk(b"pHYs", b"\0")
    for source in (tmp_path / "large_xmp.png", bad_crc, short_chunk):
        np.testing.assert_array_equal(decode_image(source), PIXELS)


def test_truncated_jpeg_is_rejected():
    for size in (100, *range(len(JPEG) - 300, len(JPEG) - 3)):
        with pytest.raises(ImageDecodeError, match=r"(?i)truncated"):
            decode_image(JPEG[:size])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "GIF", "BMP", "WEBP"])
def test_corrupt_file_decodes_or_raises_a_decode_error(image_format):
    rng, error_count = np.random.default_rng(0), 0
    original = np.frombuffer(encode_image(IMAGE, image_format), np.uint8)
    for _ in range(30):
        content = original.copy()
        content[rng.integers(0, 120, 3)] = rng.integers(0, 256, 3)
        try:
            assert decode_image(content.tobytes()).shape[2] == 3
        except ImageDecodeError:
            error_count += 1
    assert error_count > 0


@pytest.mark.parametrize(("dtype", "factor"), [("i4", 1), ("u2", 1), ("u2", 16), ("u2", 257)])
def test_integer_modes_are_scaled_by_their_bit_depth(dtype, factor):
    image = Image.fromarray(PIXELS[..., 0].astype(dtype) * factor)
    for source in (image, encode_image(image, "TIFF")):
        np.testing.assert_array_equal(decode_image(source), PIXELS[..., [0, 0, 0]])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Image.new("I", (4, 4), 70_000), "from 0 to 65535"),
        (Image.new("RGB", (0, 4)), "empty"),
        (b"P5 13000 13000 255\n", "150 megapixels"),
        (b"\0\0\0\x18ftypisom", "not an image"),
        (Path("absent.jpg"), "No such file"),
        (np.zeros((4, 4, 3)), "uint8"),
    ],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_invalid_source_is_rejected(source, message):
    with pytest.raises(ImageDecodeError, match=message):
        decode_image(source)


def test_transparency_is_composited_on_white():
    assert (decode_image(encode_image(Image.new("RGBA", (4, 4), (9, 9, 9, 0)), "PNG")) == 255).all()


def test_heic_decodes_with_its_extra_and_names_it_otherwise(monkeypatch):
    exif = Image.Exif()
    exif[274] = 6
    content = encode_image(Image.new("RGB", (96, 64), (200, 90, 30)), "HEIF", exif=exif.tobytes())
    np.testing.assert_allclose(decode_image(content), np.full((96, 64, 3), (200, 90, 30)), atol=4)
    monkeypatch.setattr(decode, "FORMATS", [name for name in decode.FORMATS if name != "HEIF"])
    with pytest.raises(ImageDecodeError, match="extra 'heic'"):
        decode_image(content)


def test_walk_follows_links_and_yields_what_it_cannot_read(tmp_path, monkeypatch):
    for name in ("root/DSC0001.HIF", "root/locked/a.jpg", "root/notes.txt", "other/b.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    root = tmp_path / "root"
    (root / "link").symlink_to(tmp_path / "other")
    (root / "cycle").symlink_to(root)
    (root / "broken").symlink_to("absent")
    os.mkfifo(root / "pipe.jpg")
    list_entries = image_files.list_visible_entries

    def deny_locked_directory(directory):  # chmod does not restrict the root user
        if directory.name == "locked":
            raise PermissionError
        return list_entries(directory)

    monkeypatch.setattr(image_files, "list_visible_entries", deny_locked_directory)
    expected = ["DSC0001.HIF", "broken", "link/b.jpg", "locked"]
    assert list(walk_images(root)) == [str(root / name) for name in expected]
