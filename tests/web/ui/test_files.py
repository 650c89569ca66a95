"""How the UI's files are served."""

from importlib.resources import files
from pathlib import Path

from yarl import URL

from tests.support.web import WebHarness, open_site

STATIC = Path(str(files("corral.web.ui"))) / "static"
TYPES = {
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".html": "text/html",
}


async def test_every_file_is_served_whole_with_its_type_and_a_strict_policy():
    found = [file for file in STATIC.rglob("*") if file.is_file()]
    assert STATIC / "main.js" in found
    async with open_site(WebHarness()) as site:
        for file in found:
            path = "/" if file.name == "index.html" else f"/ui/{file.relative_to(STATIC)}"
            for encoding in ("gzip", "identity"):
                async with site.http.get(path, headers={"Accept-Encoding": encoding}) as reply:
                    assert await reply.read() == file.read_bytes()
                assert reply.headers.get("Content-Encoding", "identity") == encoding
            assert reply.content_type == TYPES[file.suffix]
            policy = reply.headers["Content-Security-Policy"]
            assert policy.startswith("default-src 'none';")
            assert "unsafe" not in policy


async def test_a_file_is_sent_again_only_if_it_has_changed():
    async with open_site(WebHarness()) as site:
        async with site.http.head("/ui/main.js") as first:
            assert first.headers["Cache-Control"] == "no-cache"
        known = {"If-None-Match": first.headers["ETag"]}
        for path, status in (("/ui/main.js", 304), ("/ui/theme.js", 200)):
            async with site.http.get(path, headers=known) as reply:
                assert reply.status == status


async def test_nothing_else_is_served():
    paths = ("/main.js", "/ui/core", "/ui/../routes.py", "/ui/%2e%2e/routes.py", "/ui/%00")
    async with open_site(WebHarness()) as site:
        for path in paths:
            async with site.http.get(URL(path, encoded=True)) as reply:
                assert reply.status == 404, path
        async with site.http.post("/") as reply:
            assert reply.status == 405
        async with site.http.get("/ui/", allow_redirects=False) as reply:
            assert reply.headers["Location"] == "../"
