"""The UI's files. They hold nothing about the cluster, so anyone may read them."""

import gzip
import hashlib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import NamedTuple

from aiohttp import web

from corral.web.replies import accepts_gzip

_PAGE = "index.html"
_TYPES = {
    "html": "text/html; charset=utf-8",
    "css": "text/css; charset=utf-8",
    "js": "text/javascript; charset=utf-8",
    "svg": "image/svg+xml",
}
# Trusted types with no policy make the browser refuse innerHTML and all its relatives.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)


class _Asset(NamedTuple):
    content_type: str
    plain: bytes
    gzipped: bytes
    digest: str


def _walk(folder: Traversable, prefix: str = "") -> Iterator[tuple[str, Traversable]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _walk(entry, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry


@cache
def _assets() -> dict[str, _Asset]:
    """By URL path. A request only ever looks in this table, and never names a file."""
    assets = {}
    for name, file in _walk(files("corral.web.ui") / "static"):
        if content_type := _TYPES.get(name.rpartition(".")[2]):
            body = file.read_bytes()
            digest = hashlib.sha256(body).hexdigest()[:20]
            path = "/" if name == _PAGE else f"/ui/{name}"
            assets[path] = _Asset(content_type, body, gzip.compress(body, mtime=0), digest)
    return assets


async def _serve(request: web.Request) -> web.Response:
    if request.path == "/ui/":
        return web.Response(status=302, headers={"Location": "../"})
    asset = _assets().get(request.path)
    if asset is None:
        return web.Response(status=404, text="404 page not found\n")
    headers = {
        # A browser asks each time, so that it never mixes the modules of two versions.
        "Cache-Control": "no-cache",
        "Content-Security-Policy": _POLICY,
        "ETag": f'W/"{asset.digest}"',
        "Referrer-Policy": "no-referrer",
        "Vary": "Accept-Encoding",
    }
    if any(tag.value == asset.digest for tag in request.if_none_match or ()):
        return web.Response(status=304, headers=headers)
    headers["Content-Type"] = asset.content_type
    if accepts_gzip(request):
        return web.Response(body=asset.gzipped, headers=headers | {"Content-Encoding": "gzip"})
    return web.Response(body=asset.plain, headers=headers)


routes = [
    web.route(method, path, _serve)
    for method in ("GET", "HEAD")
    for path in ("/", "/ui/{_:(?s:.*)}")
]
