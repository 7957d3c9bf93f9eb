"""The incidents of a scan in their final state, kept on disk because there may be millions."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import IO

import msgspec

from streamdetect.monitor import Incident


class IncidentLog:
    def __init__(self) -> None:
        self.count = 0
        # An empty name gives a database that spills to a temporary file once it outgrows its small cache.
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE incidents (position, score, id, storm, watch, json)")

    def add(self, incidents: Iterable[Incident]) -> None:
        rows = [
            (each.position, each.score, each.id, each.storm, each.watch, msgspec.json.encode(each))
            for each in incidents
        ]
        self._database.executemany("INSERT INTO incidents VALUES (?, ?, ?, ?, ?, ?)", rows)
        self.count += len(rows)

    def highest(self, count: int) -> list[Incident]:
        """The incidents with the highest scores. A storm is listed in place of its members."""
        query = "SELECT json FROM incidents WHERE storm IS NULL ORDER BY score DESC, position, id LIMIT ?"
        rows = self._database.execute(query, [min(count, self.count)])
        return [msgspec.json.decode(json, type=Incident) for (json,) in rows]

    def highest_of_each_watch(self, count: int) -> list[Incident]:
        """As `highest`, but the watches take turns, so that a noisy one cannot crowd out the others."""
        rows = self._database.execute(
            "SELECT json FROM incidents WHERE rowid IN (SELECT rowid FROM incidents WHERE storm IS NULL "
            "ORDER BY row_number() OVER (PARTITION BY watch ORDER BY score DESC, position, id), score DESC LIMIT ?) "
            "ORDER BY score DESC, position, id",
            [count],
        )
        return [msgspec.json.decode(json, type=Incident) for (json,) in rows]

    def latest_first(self, watch: str) -> Iterator[Incident]:
        """One watch's incidents. A storm is left out, since its members are there."""
        rows = self._database.execute(
            "SELECT json FROM incidents WHERE watch = ? "
            "AND id NOT IN (SELECT storm FROM incidents WHERE storm NOT NULL) ORDER BY position DESC",
            [watch],
        )
        return (msgspec.json.decode(json, type=Incident) for (json,) in rows)

    def write(self, file: IO[bytes]) -> None:
        """One line each, in the order they opened."""
        rows = self._database.execute("SELECT json FROM incidents ORDER BY position, id")
        file.writelines(json + b"\n" for (json,) in rows)

    def close(self) -> None:
        self._database.close()
