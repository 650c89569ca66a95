"""From a file's name to what is in it: Kubernetes objects, a table or a log of jobs.

What is not Unicode is read as Windows-1252, with a note. A library that guesses the encoding
misreads short tables, valid UTF-8 among them: see tests/sim/test_released_files.py.
"""

import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from corral.config.text import line_of
from corral.sim.inputs.documents import Document, read_json, read_yaml
from corral.sim.inputs.job_logs import JobLog
from corral.sim.inputs.problems import MAX_FILE_BYTES, InputError, Notes
from corral.sim.inputs.sacct import find_sacct_header, read_sacct
from corral.sim.inputs.sheet import Sheet, find_header
from corral.sim.inputs.swf import looks_like_swf, read_swf

STDIN = "-"

_TABLES = (".csv", ".tsv")
_SIGNATURES = {
    b"PK\x03\x04": "a workbook or a zip archive: save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook: save the sheet as CSV",
    b"\x1f\x8b": "gzip data: decompress it first",
}
_LOOKS_LIKE_MANIFEST = re.compile(r'^[\s-]*"?(?:apiVersion|kind)"?\s*:|\A\s*[\[{]', re.MULTILINE)


def display_name(file: str) -> str:
    return "<stdin>" if file == STDIN else file


def read_bytes(file: str, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        if file == STDIN:
            data = sys.stdin.buffer.read(limit + 1)
        elif Path(file).stat().st_size > limit:
            data = None
        else:
            with Path(file).open("rb") as stream:
                data = stream.read(limit + 1)
    except OSError as error:
        raise InputError(display_name(file), f"cannot read the file: {error.strerror}") from None
    if data is None or len(data) > limit:
        raise InputError(display_name(file), f"larger than the limit of {limit >> 20} MiB")
    return data


def read_file(file: str, notes: Notes) -> Sheet | JobLog | Iterable[Document]:
    name, suffix = display_name(file), Path(file).suffix.lower()
    text = _decode(name, read_bytes(file), notes)
    if not text.strip():
        raise InputError(name, "the file is empty")
    is_manifest = _LOOKS_LIKE_MANIFEST.search(text[: 2**13]) and suffix not in _TABLES
    if suffix == ".swf" or (not is_manifest and looks_like_swf(text)):
        return read_swf(name, text, notes)
    if not is_manifest and (header := find_sacct_header(text)):
        return read_sacct(name, text, header, notes)
    if not is_manifest and (header := find_header(text)):
        return Sheet(name, text, header, notes)
    if suffix in _TABLES:
        cause = (
            "found no header row: name the columns, such as job,arrival,duration,queue,pods,cpu "
            "or pool,nodes,cpu,memory, with commas, semicolons or tabs between them"
        )
        raise InputError(f"{name}:1", cause)
    if suffix != ".json" and not text.lstrip().startswith(("{", "[")):
        return read_yaml(name, text)
    try:
        return list(read_json(name, text))
    except InputError:
        if suffix not in (".yaml", ".yml"):
            raise
    return read_yaml(name, text)


def _decode(name: str, data: bytes, notes: Notes) -> str:
    for signature, what in _SIGNATURES.items():
        if data.startswith(signature):
            raise InputError(name, f"this is {what}")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        place = f"{name}:{line_of(error)}"
        if error.encoding != "utf-8":
            raise InputError(place, f"not valid {error.encoding.upper()}") from None
        notes.add(f"{place}: not valid UTF-8, so the file was read as Windows-1252")
        text = data.decode("cp1252", "replace")
    if (zero := text.find("\0")) >= 0:
        line = text.count("\n", 0, zero) + 1
        raise InputError(f"{name}:{line}", "this is binary data, not text")
    return text.lstrip("\ufeff")
