"""The server's side of SPDY/3.1, as far as Kubernetes uses it to forward ports.

It is written here because the API server speaks nothing else to a kubelet, and no maintained
library does. Kubernetes' clients use no flow control, so a slow stream holds up the connection.
"""

import asyncio
import struct
import zlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

_VERSION = 0x8003_0000  # With the bit that marks a control frame.
_SYN_STREAM, _SYN_REPLY, _RST_STREAM, _PING = (_VERSION | kind for kind in (1, 2, 3, 6))
_FIN = 1
_QUEUED_FRAMES = 64

# The protocol fixes these bytes. They prime the compression of headers.
_WORDS = (
    "options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,"
    "accept-ranges,age,allow,authorization,cache-control,connection,content-base,content-encoding,"
    "content-language,content-length,content-location,content-md5,content-range,content-type,date,"
    "etag,expect,expires,from,host,if-match,if-modified-since,if-none-match,if-range,"
    "if-unmodified-since,last-modified,location,max-forwards,pragma,proxy-authenticate,"
    "proxy-authorization,range,referer,retry-after,server,te,trailer,transfer-encoding,upgrade,"
    "user-agent,vary,via,warning,www-authenticate,method,get,status,200 OK,version,HTTP/1.1,url,"
    "public,set-cookie,keep-alive,origin"
)
_DICTIONARY = b"".join(len(word).to_bytes(4) + word.encode() for word in _WORDS.split(",")) + (
    b"100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505"
    b"203 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request"
    b"401 Unauthorized403 Forbidden404 Not Found500 Internal Server Error501 Not Implemented"
    b"503 Service UnavailableJan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 "
    b"Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMTchunked,text/html,image/png,image/jpg,image/gif,"
    b"application/xml,application/xhtml+xml,text/plain,text/javascript,publicprivatemax-age="
    b"gzip,deflate,sdchcharset=utf-8charset=iso-8859-1,utf-,*,enq=0."
)


@dataclass(frozen=True, slots=True)
class Stream:
    id: int
    headers: dict[str, str]
    incoming: asyncio.Queue[bytes] = field(default_factory=lambda: asyncio.Queue(_QUEUED_FRAMES))
    """Empty bytes mean that the client will send no more."""
    is_reset: asyncio.Event = field(default_factory=asyncio.Event)


class Session:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._inflater = zlib.decompressobj(zdict=_DICTIONARY)
        self._deflater = zlib.compressobj(zdict=_DICTIONARY)
        self._streams: dict[int, Stream] = {}

    async def streams(self) -> AsyncIterator[Stream]:
        """Accept each stream that the client opens, and deliver data. Raises `EOFError` at last."""
        while True:
            kind, flags_and_length = struct.unpack(">II", await self._reader.readexactly(8))
            flags, length = divmod(flags_and_length, 2**24)
            body = await self._reader.readexactly(length)
            if kind == _SYN_STREAM:
                stream = Stream(int.from_bytes(body[:4]), self._read_headers(body[10:]))
                self._streams[stream.id] = stream
                no_headers = self._deflater.compress(bytes(4))
                no_headers += self._deflater.flush(zlib.Z_SYNC_FLUSH)
                await self._send(_SYN_REPLY, body[:4] + no_headers)
                yield stream
            elif kind == _PING:
                await self._send(_PING, body)
            elif kind == _RST_STREAM:
                if reset := self._streams.pop(int.from_bytes(body[:4]), None):
                    reset.is_reset.set()
            elif addressed := self._streams.get(kind):  # A data frame starts with its stream.
                if body:
                    await addressed.incoming.put(body)
                if flags & _FIN:
                    await addressed.incoming.put(b"")

    async def write(self, stream: Stream, data: bytes) -> None:
        await self._send(stream.id, data)

    async def close(self, stream: Stream) -> None:
        """Tell the client that the stream has ended, and drop whatever more it sends."""
        self._streams.pop(stream.id, None)
        while not stream.incoming.empty():
            stream.incoming.get_nowait()
        await self._send(stream.id, b"", _FIN)

    async def _send(self, kind: int, body: bytes, flags: int = 0) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(struct.pack(">II", kind, flags << 24 | len(body)) + body)
        await self._writer.drain()

    def _read_headers(self, compressed: bytes) -> dict[str, str]:
        rest, texts = self._inflater.decompress(compressed)[4:], []
        while rest:
            end = 4 + int.from_bytes(rest[:4])
            texts.append(rest[4:end].decode(errors="replace"))
            rest = rest[end:]
        return dict(zip(texts[::2], texts[1::2], strict=False))
