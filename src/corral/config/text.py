"""From bytes as people save them to text."""

import codecs
import gzip
import io
import zlib

from corral.config.problems import refusal

MAX_BYTES = 16 * 2**20
TOO_LARGE = f"larger than the limit of {MAX_BYTES >> 20} MiB"


def encoding_of(data: bytes) -> str:
    """Go by the byte order mark, or else by the zeros around the first character, as YAML does."""
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        zeros = [byte == 0 for byte in "a".encode(encoding)]
        marked = data.startswith(codecs.BOM_UTF8.decode().encode(encoding))
        if marked or [byte == 0 for byte in data[: len(zeros)]] == zeros:
            return encoding
    return "utf-8"


def decode(data: str | bytes) -> str:
    """Return the text without a byte order mark. Raises `ConfigError`."""
    if len(data) > MAX_BYTES:
        raise refusal(f"the text is {TOO_LARGE}")
    if isinstance(data, bytes):
        if data.startswith(b"\x1f\x8b"):
            raise refusal("this is gzip data, not text")
        encoding = encoding_of(data)
        try:
            data = data.decode(encoding)
        except UnicodeDecodeError as error:
            line = error.object[: error.start].decode(encoding).count("\n") + 1
            raise refusal(f"not valid {encoding.upper()}: save the file as UTF-8", line) from None
    return data.lstrip("\ufeff")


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
