"""The database. It needs SQLAlchemy, so a scheduler imports it only in a child process."""
