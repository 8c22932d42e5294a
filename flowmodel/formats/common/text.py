"""The one way in which a reader opens a file."""

import gzip
import zlib
from pathlib import Path

from flowmodel.encoding import decode
from flowmodel.errors import ScenarioError, TooLargeError
from flowmodel.units import format_size

LARGEST_FILE = 500_000_000
"""Bytes, after decompression."""
_GZIP_MAGIC = b"\x1f\x8b"


def place(path: Path, line: int | None = None) -> str:
    """Where a fault is, for ``ScenarioError``."""
    return str(path) if line is None else f"{path}, line {line}"


def read_bytes(path: Path) -> bytes:
    """The content of a file that may be gzipped."""
    try:
        with path.open("rb") as file:
            if file.peek(2).startswith(_GZIP_MAGIC):
                data = gzip.GzipFile(fileobj=file).read(LARGEST_FILE + 1)
            else:  # room is made for all that is asked for, and a pipe has no size
                data = file.read(min(path.stat().st_size or LARGEST_FILE, LARGEST_FILE) + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        message = f"the gzipped file is damaged ({error}). Compress it again."
        raise ScenarioError(message, place=place(path)) from None
    except OSError as error:
        raise ScenarioError(f"the file cannot be read: {error.strerror}.", place=str(path)) from None
    if len(data) > LARGEST_FILE:
        message = f"the file holds more than the limit of {format_size(LARGEST_FILE)}. Give a smaller one."
        raise TooLargeError(message, place=place(path))
    return data


def read_text(path: Path) -> str:
    """The text of a file that may be gzipped."""
    return text_of(read_bytes(path), path)


def text_of(data: bytes, path: Path) -> str:
    """The text in a file's bytes, with every line ending in a bare line feed."""
    text = decode(data)
    if text is None or "\0" in text:
        message = (
            "the file is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 text, a table as CSV."
        )
        raise ScenarioError(message, place=place(path))
    if not text or text.isspace():
        raise ScenarioError("the file is empty. Check that it was written in full.", place=place(path))
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
