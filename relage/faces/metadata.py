"""Removal of the JPEG and PNG metadata that Pillow rejects although the pixels are intact."""

import zlib

JPEG_SIGNATURE, PNG_SIGNATURE = b"\xff\xd8", b"\x89PNG\r\n\x1a\n"
# APP0 to APP15 and comments, except APP1 (EXIF orientation) and APP14 (color transform).
OPTIONAL_JPEG_MARKERS = {*range(0xE0, 0xF0), 0xFE} - {0xE1, 0xEE}
JPEG_START_OF_SCAN = 0xDA
REQUIRED_PNG_CHUNKS = {b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"}


def strip_metadata(content: bytes) -> bytes:
    """Return a file without the segments that do not affect its pixels or their orientation."""
    if content.startswith(JPEG_SIGNATURE):
        return _strip_jpeg(content)
    return _strip_png(content) if content.startswith(PNG_SIGNATURE) else content


def _strip_jpeg(content: bytes) -> bytes:
    segments, start = [JPEG_SIGNATURE], len(JPEG_SIGNATURE)
    while start + 4 <= len(content) and content[start] == 0xFF:
        if (marker := content[start + 1]) == JPEG_START_OF_SCAN:
            break
        stop = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        if marker not in OPTIONAL_JPEG_MARKERS:
            segments.append(content[start:stop])
        start = stop
    return b"".join([*segments, content[start:]])


def _strip_png(content: bytes) -> bytes:
    chunks, start = [PNG_SIGNATURE], len(PNG_SIGNATURE)
    while start < len(content):
        stop = start + 12 + int.from_bytes(content[start : start + 4])
        chunk = content[start:stop]  # length, type, data, CRC
        is_valid_exif = chunk[4:8] == b"eXIf" and zlib.crc32(chunk[4:-4]).to_bytes(4) == chunk[-4:]
        if chunk[4:8] in REQUIRED_PNG_CHUNKS or is_valid_exif:
            chunks.append(chunk)
        start = stop
    return b"".join(chunks)
