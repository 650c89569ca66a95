"""Deleting what is older than the horizon, a bounded amount at a time."""

from typing import Any

import sqlalchemy as sql
from sqlalchemy import Connection

from corral.history.periods import DAY
from corral.history.records import Expire
from corral.history.store import schema
from corral.history.store.database import read_marks, save
from corral.history.store.figures import Grain, floor
from corral.history.store.schema import HORIZON, OPEN, REACHES

ROWS_AT_ONCE = 2000


def expire(connection: Connection, request: Expire) -> bool:
    """Return whether there is more to delete. Whatever has not finished is kept."""
    pods, runs, documents = schema.pods.c, schema.runs.c, schema.documents.c
    horizon = max(read_marks(connection).get(HORIZON, 0.0), request.now - request.retention)
    limit = ROWS_AT_ONCE
    if request.most_pods is not None:
        newest = sql.select(pods.finished).where(pods.reach != OPEN).order_by(pods.finished.desc())
        surplus = connection.scalar(newest.offset(request.most_pods).limit(1))
        horizon, limit = max(horizon, surplus + 0.001 if surplus else 0.0), 10 * request.most_pods
    save(connection, schema.marks, [{"name": HORIZON, "value": horizon}])

    def delete(key: sql.Column[Any], *conditions: Any) -> int:
        chosen = sql.select(key).where(*conditions).limit(limit)
        return connection.execute(sql.delete(key.table).where(key.in_(chosen))).rowcount

    in_use = sql.union(
        *(
            sql.select(key).where(pods.reach == OPEN, key.is_not(None))
            for key in (pods.spec, pods.labels)
        )
    )
    day, totals, objects = floor(horizon, DAY), schema.account_totals, schema.objects
    grains = [int(grain) for grain in Grain]
    connection.execute(totals.delete().where(totals.c.grain.in_(grains), totals.c.start < day))
    connection.execute(objects.delete().where(objects.c.until < horizon))
    deleted = (
        delete(pods.uid, pods.reach.in_(REACHES), pods.finished < horizon),
        delete(runs.id, runs.latest < horizon, runs.open_pods == 0),
        delete(documents.id, documents.latest < day, documents.id.not_in(in_use)),
        delete(schema.accounts.c.id, schema.accounts.c.latest < day),
        _expire_owners(connection, day, min(limit, 5 * ROWS_AT_ONCE)),
    )
    return max(deleted) >= limit


def _expire_owners(connection: Connection, day: int, limit: int) -> int:
    owners, totals = schema.owners, schema.owner_totals
    old = sql.select(owners.c.id).where(owners.c.earliest < day).limit(limit)
    if keys := connection.scalars(old).all():
        chosen = owners.c.id.in_(keys)
        connection.execute(totals.delete().where(totals.c.subject.in_(keys), totals.c.start < day))
        connection.execute(
            owners.delete().where(chosen, owners.c.latest < day, owners.c.open_pods == 0)
        )
        connection.execute(owners.update().where(chosen), {"earliest": day})
    return len(keys)
