"""From bytes as people save them to text."""

import gzip
import io
import json
import zlib

from corral.config.problems import refusal

MAX_BYTES = 16 * 2**20
TOO_LARGE = f"larger than the limit of {MAX_BYTES >> 20} MiB"


def decode(data: str | bytes) -> str:
    """Return the text without a byte order mark. Raises `ConfigError`.

    YAML tells its encodings apart by JSON's rule. PyYAML's own reader knows only some of them.
    """
    if len(data) > MAX_BYTES:
        raise refusal(f"the text is {TOO_LARGE}")
    if isinstance(data, bytes):
        if data.startswith(b"\x1f\x8b"):
            raise refusal("this is gzip data, not text")
        try:
            data = data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as error:
            message = f"not valid {error.encoding.upper()}: save the file as UTF-8"
            raise refusal(message, line_of(error)) from None
    return data.lstrip("\ufeff")


def line_of(error: UnicodeDecodeError) -> int:
    return error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1


def gunzip(data: bytes, limit: int = MAX_BYTES) -> bytes:
    """Decompress at most `limit` bytes. Raises `ConfigError`."""
    if not data:
        raise refusal("not valid gzip data: it is empty")
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
            plain = stream.read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise refusal(f"not valid gzip data: {error}") from None
    if len(plain) > limit:
        raise refusal(f"the decompressed data is {TOO_LARGE}")
    return plain
