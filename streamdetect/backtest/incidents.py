"""The incidents of a scan in their final state, kept on disk because there may be millions."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import IO

import msgspec
from msgspec.structs import replace

from streamdetect.monitor import Incident


class IncidentLog:
    def __init__(self) -> None:
        self.count = self.pages = 0  # a page is an incident that is no member of another
        # An empty name gives a database that spills to a temporary file once it outgrows its small cache.
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE incidents (position, score, id, parent, watch, json)")

    def add(self, incidents: Iterable[Incident]) -> None:
        rows = [
            (each.position, each.score, each.id, each.parent, each.watch, msgspec.json.encode(each))
            for each in incidents
        ]
        self._database.executemany("INSERT INTO incidents VALUES (?, ?, ?, ?, ?, ?)", rows)
        self.count += len(rows)
        self.pages += sum(row[3] is None for row in rows)

    def highest(self, count: int) -> list[Incident]:
        """The incidents with the highest scores. A group or a storm is listed in place of its members."""
        query = "SELECT json FROM incidents WHERE parent IS NULL ORDER BY score DESC, position, id LIMIT ?"
        return list(self._select(query, min(count, self.count)))

    def highest_of_each_watch(self, count: int) -> list[Incident]:
        """Pages before members. The watches take turns, so that a noisy one cannot crowd out the others."""
        query = (
            "SELECT json FROM (SELECT rowid AS row, parent IS NOT NULL AS is_member, row_number() OVER "
            "(PARTITION BY watch, parent IS NULL ORDER BY score DESC, position, id) AS turn FROM incidents "
            "ORDER BY is_member, turn, score DESC LIMIT ?) JOIN incidents ON incidents.rowid = row "
            "ORDER BY is_member, turn, score DESC"
        )
        return list(self._select(query, count))

    def latest_first(self, watch: str) -> Iterator[Incident]:
        """One watch's incidents, each as it would be alone. A storm is left out, since its members are there."""
        for incident in self._select("SELECT json FROM incidents WHERE watch = ? ORDER BY position DESC", watch):
            if not incident.members:
                yield incident
            elif first := incident.members.first:
                yield replace(incident, score=first.score, ended=first.ended)

    def write(self, file: IO[bytes]) -> None:
        """One line each, in the order they opened."""
        rows = self._database.execute("SELECT json FROM incidents ORDER BY position, id")
        file.writelines(json + b"\n" for (json,) in rows)

    def close(self) -> None:
        self._database.close()

    def _select(self, query: str, parameter: int | str) -> Iterator[Incident]:
        return (msgspec.json.decode(json, type=Incident) for (json,) in self._database.execute(query, [parameter]))
