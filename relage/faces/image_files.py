"""Listing of the image files in a directory."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

IMAGE_NAME = re.compile(
    r"\.(jpe?g|jpe|jf?if|mpo|png|webp|tiff?|bmp|gif|p[pgn]m|avif|hei[cf]|hif)$", re.IGNORECASE
)


def list_visible_entries(directory: Path) -> list[os.DirEntry[str]]:
    """Return the entries of `directory` by name, without hidden files and macOS's archive data."""
    with os.scandir(directory) as entries:
        visible = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
    return sorted(visible, key=lambda entry: entry.name)


def list_images(directory: Path) -> Iterator[str]:
    """Yield the paths of the images directly in `directory`."""
    return (
        entry.path for entry in list_visible_entries(directory) if IMAGE_NAME.search(entry.name)
    )


def walk_images(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[str]:
    """Yield the paths of the images below `directory`, following symbolic links.

    An unreadable directory and a broken link are yielded too, so that decoding reports them.

    Args:
        directory: The root of the search.
        ancestors: The resolved directories of the enclosing calls, which a link may not reenter.
    """
    if (resolved := directory.resolve()) in ancestors:
        return
    try:
        paths = [Path(entry.path) for entry in list_visible_entries(directory)]
    except OSError:
        yield str(directory)
        return
    for path in paths:
        if path.is_dir():
            yield from walk_images(path, (*ancestors, resolved))
        elif not path.exists() or (IMAGE_NAME.search(path.name) and path.is_file()):
            yield str(path)
