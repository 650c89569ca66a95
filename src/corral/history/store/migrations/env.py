"""Alembic runs this for `database.migrate`, inside that function's transaction."""

from alembic import context

from corral.history.store import schema

context.configure(context.config.attributes["connection"], version_table=schema.VERSION_TABLE)
context.run_migrations()
