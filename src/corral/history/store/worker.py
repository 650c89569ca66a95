"""The child process that owns the database. It answers each line of JSON with one."""

import sys
from contextlib import closing, suppress

import msgspec

from corral.history import records
from corral.history.location import Location, locate
from corral.history.records import AnyRequest, HistoryError, Reply
from corral.history.store import reading, reports, retention, writing
from corral.history.store.database import Database


class Store:
    def __init__(self, location: Location, began: float) -> None:
        """`began` is when the scheduler started, from which a new history is whole."""
        self._database, self._began = Database(location), began

    def close(self) -> None:
        self._database.close()

    def answer(self, request: AnyRequest) -> object:
        """Raises `HistoryError`."""
        writes = isinstance(request, records.Write | records.Expire)
        with self._database.writing() if writes else self._database.reading() as connection:
            match request:
                case records.Write():
                    writing.write(connection, request, self._began)
                    return None
                case records.Expire():
                    return retention.expire(connection, request)
                case records.Query():
                    return reports.report(connection, request)
                case records.ListOpen():
                    return reading.list_open(connection, request.after)
                case records.ListRuns():
                    return reading.list_runs(connection, request)
                case records.ListUnsummarised():
                    return reading.list_unsummarised(connection, request)


def main() -> None:
    lines, decode = sys.stdin.buffer, msgspec.json.Decoder(AnyRequest).decode
    url, began = msgspec.json.decode(lines.readline())
    with closing(Store(locate(url), began)) as store, suppress(BrokenPipeError):
        _send(Reply())
        for line in lines:
            if not line.endswith(b"\n"):  # The scheduler was killed while it wrote.
                break
            try:
                _send(Reply(value=msgspec.Raw(msgspec.json.encode(store.answer(decode(line))))))
            except HistoryError as error:
                _send(Reply(error=str(error)))


def _send(reply: Reply) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(reply) + b"\n")
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
