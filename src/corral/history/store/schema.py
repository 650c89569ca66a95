"""The tables. A change here needs a migration, and a new `FORMAT`.

A pod's row is final once it has finished. In that same transaction its use is added to the totals
of its hours and days, so a report reads totals, and rows only for pods that still run and at the
ragged ends of its period.
"""

import math
from hashlib import blake2b
from typing import Any

import msgspec
from sqlalchemy import BigInteger, Column, Double, Index, Integer, MetaData, Table, Text

FORMAT = "1"
VERSION_TABLE = "corral_format"
OPEN = -1
"""The `reach` of a pod that has not finished."""
REACHES = range(20)

metadata = MetaData()


def key_of(*parts: object) -> int:
    """Rows are keyed by a hash, since users' text can be longer than an index allows."""
    digest = blake2b(msgspec.json.encode(parts), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def reach_of(seconds: float) -> int:
    """A pod lived for at most 4**reach seconds.

    So those that overlap a period are found by their ends, with one range of an index per reach.
    """
    return math.ceil(math.log2(max(seconds, 1)) / 2)


def _id() -> Column[int]:
    # In SQLite an INTEGER has 64 bits, and only that type spares the table a second index.
    kind = BigInteger().with_variant(Integer(), "sqlite")
    return Column("id", kind, primary_key=True, autoincrement=False)


def _columns(kind: Any, names: str, **options: Any) -> list[Column[Any]]:
    return [Column(name, kind, **{"nullable": False, **options}) for name in names.split()]


marks = Table(
    "corral_marks",
    metadata,
    Column("name", Text, primary_key=True),
    *_columns(Double, "value"),
)
BEGAN, ALIVE, HORIZON = "began", "alive", "horizon"
"""When recording began, until when it is complete, and before when it has been deleted."""
VERSION = "version"
"""Not a time: the pods' resource version, from which the next leader can look back."""

pods = Table(
    "corral_pods",
    metadata,
    Column("uid", Text, primary_key=True),
    *_columns(BigInteger, "owner serial"),
    *_columns(BigInteger, "run spec labels", nullable=True),
    *_columns(Integer, "reach"),
    *_columns(Double, "created"),
    *_columns(Double, "bound started finished preempted arrived stayed", nullable=True),
    *_columns(Text, "kind name request charge node instance_type reason preempted_by"),
    *_columns(Text, "outcome", nullable=True),
    Index("corral_pods_by_end", "reach", "finished"),
    Index("corral_pods_by_run", "run", "finished"),
)

owners = Table(
    "corral_owners",
    metadata,
    _id(),
    *_columns(Text, "namespace application queue user_name"),
    *_columns(BigInteger, "run", nullable=True),  # The latest.
    # All its use so far, which bounds its use in any period.
    *_columns(Double, "gpu cpu"),
    *_columns(Double, "earliest latest summarised"),
    *_columns(Integer, "open_pods"),
    Index("corral_owners_by_use", "gpu", "cpu", "latest", "earliest"),
    Index("corral_owners_by_earliest", "earliest"),
)

accounts = Table(
    "corral_accounts",
    metadata,
    _id(),
    *_columns(Text, "namespace queue user_name"),
    *_columns(Double, "latest"),
)

runs = Table(
    "corral_runs",
    metadata,
    _id(),
    *_columns(BigInteger, "owner"),
    *_columns(Double, "submitted latest"),
    *_columns(Double, "started", nullable=True),
    *_columns(Integer, "open_pods"),
    *_columns(Text, "outcomes"),
    Index("corral_runs_by_latest", "latest"),
)

# The same totals twice: reports read all accounts for a time, but only the largest owners.
account_totals = Table(
    "corral_account_totals",
    metadata,
    *_columns(Integer, "grain", primary_key=True),
    *_columns(BigInteger, "start subject", primary_key=True),
    *_columns(Text, "figures"),
    sqlite_with_rowid=False,
)
owner_totals = Table(
    "corral_owner_totals",
    metadata,
    *_columns(BigInteger, "subject", primary_key=True),
    *_columns(Integer, "grain", primary_key=True),
    *_columns(BigInteger, "start", primary_key=True),
    *_columns(Text, "figures"),
    sqlite_with_rowid=False,
)

documents = Table(
    "corral_documents",
    metadata,
    _id(),
    *_columns(Text, "body"),
    *_columns(Double, "latest"),
    Index("corral_documents_by_latest", "latest"),
)

objects = Table(
    "corral_objects",
    metadata,
    *_columns(Text, "kind name", primary_key=True),
    *_columns(Double, "since", primary_key=True),
    *_columns(Double, "until", nullable=True),
    *_columns(Text, "body"),
    Index("corral_objects_by_until", "until"),
)
