"""Connecting, migrating and transactions, for SQLite and PostgreSQL alike."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy import Connection, Insert, Table, event
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from corral.history.location import Location
from corral.history.records import HistoryError
from corral.history.store import schema

Row = dict[str, Any]

MIGRATIONS = Path(__file__).with_name("migrations")
_WRITERS_LOCK = int.from_bytes(b"corral")
_MOST_PARAMETERS = 2000
_LONGEST_TEXT = 1000


class Database:
    """A method raises `HistoryError` if the database fails, and has then changed nothing."""

    def __init__(self, location: Location, *, read_only: bool = False) -> None:
        self._location, self._read_only = location, read_only
        self._is_prepared = False
        self._opened: os.stat_result | None = None
        self._is_sqlite = location.file is not None or not location.url
        with self._failures():
            if self._is_sqlite:
                self._engine = sql.create_engine(
                    "sqlite://", creator=self._open_file, poolclass=sql.StaticPool
                )
            else:
                url = sql.make_url(location.url)
                url = url.set(query={"connect_timeout": "5", **url.query})
                self._engine = sql.create_engine(url, pool_size=1, pool_pre_ping=True)
                event.listen(self._engine, "begin", _limit_waits)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._failures():
            self._prepare()
            with self._transaction(writes=False) as connection:
                self._check_format(connection)
                yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Writers take turns, so a leader that is on its way out cannot count anything twice."""
        with self._failures():
            self._prepare()
            with self._transaction(writes=True) as connection:
                self._check_format(connection)  # A newer release may have migrated it meanwhile.
                yield connection

    def _open_file(self) -> sqlite3.Connection:
        file = self._location.file
        mode = "ro" if self._read_only else "rwc"
        name = f"{file.as_uri()}?mode={mode}" if file else ":memory:"
        connection = sqlite3.connect(name, uri=True, timeout=5, isolation_level=None)
        self._opened = file.stat() if file else None
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA cache_size = -16000")
        connection.execute("PRAGMA temp_store = MEMORY")  # A container may have no /tmp to write.
        return connection

    @contextmanager
    def _transaction(self, *, writes: bool) -> Iterator[Connection]:
        with self._engine.begin() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
            elif writes:
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_WRITERS_LOCK)))
            yield connection

    def _prepare(self) -> None:
        self._check_file()
        if self._is_prepared:
            return
        with self._transaction(writes=False) as connection:
            found = _format(connection)
        if found != schema.FORMAT:
            self._refuse_if_newer(found)
            if self._read_only:
                cause = "start this release's scheduler on it once, which migrates it"
                raise self._error(cause if found else "it holds no history")
            with self._transaction(writes=True) as connection:
                migrate(connection)
        if self._location.file and not self._read_only:
            with self._engine.connect() as connection:  # So that a replay can read beside us.
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        self._is_prepared = True

    def _check_file(self) -> None:
        """SQLite would go on writing to a file that has been deleted, and all would seem well."""
        if (file := self._location.file) is None or self._opened is None:
            return
        with suppress(OSError):
            if os.path.samestat(file.stat(), self._opened):
                return
        raise self._error("the file has been removed or replaced. Restart Corral to open it anew")

    def _check_format(self, connection: Connection) -> None:
        found = connection.scalar(_VERSION)
        if found != schema.FORMAT:
            self._refuse_if_newer(found)
            raise self._error("its format has changed")

    def _refuse_if_newer(self, found: str | None) -> None:
        if found is not None and not (found.isdecimal() and int(found) <= int(schema.FORMAT)):
            raise self._error(
                f"it has format {found[:40]}, from a newer release, and this one knows format "
                f"{schema.FORMAT}. Upgrade Corral, or give it another database"
            )

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, sqlite3.Error) as error:
            self._is_prepared = False  # It may have been replaced by an empty one.
            # SQLAlchemy's own message would add the statement and its parameters.
            cause = str(error.orig if isinstance(error, DBAPIError) else error).strip()
            raise self._error(self._location.scrub(cause).partition("\n")[0]) from None

    def _error(self, cause: str) -> HistoryError:
        return HistoryError(f"cannot use the history in {self._location.title}: {cause}")


_VERSION: sql.Select[str] = sql.select(sql.column("version_num", sql.Text)).select_from(
    sql.table(schema.VERSION_TABLE)
)


def _format(connection: Connection) -> str | None:
    has_one = sql.inspect(connection).has_table(schema.VERSION_TABLE)
    return connection.scalar(_VERSION) if has_one else None


def _limit_waits(connection: Connection) -> None:
    """A writer that has been cut off must not keep the lock from the next leader."""
    connection.exec_driver_sql(
        "SELECT set_config('lock_timeout', '20s', true), set_config('jit', 'off', true), "
        "set_config('idle_in_transaction_session_timeout', '60s', true)"
    )


def migrate(connection: Connection) -> None:
    """Bring a database of any earlier format, or an empty one, to the present format."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")


def clean(text: str) -> str:
    """Make a user's text fit for either database. PostgreSQL cannot hold a NUL."""
    if not text.isascii():
        text = text.encode(errors="replace").decode()
    return text[:_LONGEST_TEXT].replace("\0", "\N{REPLACEMENT CHARACTER}")


def fetch(
    connection: Connection, column: sql.Column[Any], keys: Iterable[Any], *conditions: Any
) -> list[Row]:
    """Return the rows whose `column` is among `keys`."""
    wanted, found = list(keys), []
    query = sql.select(column.table).where(column.in_(sql.bindparam("keys")), *conditions)
    names = column.table.columns.keys()
    for start in range(0, len(wanted), _MOST_PARAMETERS):
        rows = connection.execute(query, {"keys": wanted[start : start + _MOST_PARAMETERS]})
        found += [dict(zip(names, row, strict=True)) for row in rows.all()]
    return found


def save(connection: Connection, table: Table, rows: Sequence[Row]) -> None:
    """Insert whole rows, or replace those with the same keys."""
    if rows:
        connection.execute(_upsert(table, connection.dialect.name), rows)


@cache
def _upsert(table: Table, dialect: str) -> Insert:
    if dialect == "sqlite":
        from sqlalchemy.dialects.sqlite import insert
    else:
        from sqlalchemy.dialects.postgresql import insert  # type: ignore[assignment]
    statement = insert(table)
    others = {it.name: statement.excluded[it.name] for it in table.columns if not it.primary_key}
    return statement.on_conflict_do_update(index_elements=table.primary_key.columns, set_=others)


def read_marks(connection: Connection) -> dict[str, float]:
    return {row.name: row.value for row in connection.execute(sql.select(schema.marks))}


def overlapping(since: float, until: float) -> list[sql.ColumnElement[bool]]:
    """Return conditions that each select a part of the finished pods that lived in a period."""
    pods = schema.pods.c
    return [
        sql.and_(
            pods.reach == reach,
            pods.finished >= since,
            pods.finished <= until + 4.0**reach,
        )
        for reach in schema.REACHES
    ]
