import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec

from streamdetect.sources import MessageLog


class SqliteTable(MessageLog):
    """The rows of `events (id INTEGER PRIMARY KEY AUTOINCREMENT, body TEXT)`."""

    class Settings(msgspec.Struct):
        path: str
        rows: int = 10_000

    def __init__(self, settings):
        self.settings = settings

    @property
    def stream(self):
        return self.settings.path

    def read(self, after):
        query = "SELECT id, CAST(body AS BLOB) FROM events WHERE id > ? ORDER BY id LIMIT ?"
        return self.select(query, after or 0, self.settings.rows)

    def last(self):
        return self.select("SELECT max(id) FROM events")[0][0]

    def select(self, query, *values):
        try:
            with closing(sqlite3.connect(Path(self.stream).absolute().as_uri() + "?mode=ro", uri=True)) as database:
                return database.execute(query, values).fetchall()
        except sqlite3.OperationalError as error:
            raise ConnectionError from error
