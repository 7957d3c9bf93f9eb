"""Finding incidents in a monitor without decoding all that it keeps, since scoring waits meanwhile."""

from collections.abc import Iterable, Sequence
from itertools import islice

from streamdetect.monitor import Incident, Monitor
from streamdetect.service.desk.questions import Listing, Lookup

MOST_MATCHES = 5


def in_order(incidents: Iterable[Incident]) -> list[Incident]:
    """Those firing first, and the latest first."""
    return sorted(
        incidents,
        # Without its Z a whole second sorts before its fractions.
        key=lambda each: (each.status == "firing", (each.opened or "").rstrip("Z"), each.position, each.id),
        reverse=True,
    )


def search(monitor: Monitor, question: Listing | Lookup, own_alerts: Sequence[Incident] = ()) -> list[Incident]:
    """A listing has one more than its limit, if there are more."""
    if isinstance(question, Lookup):
        text, most = question.prefix, MOST_MATCHES
    else:
        text, most = question.storm or "", question.limit + 1

    def is_wanted(incident: Incident) -> bool:
        if isinstance(question, Lookup):
            return incident.id.startswith(question.prefix)
        return (
            question.status in (None, incident.status)
            and question.watch in (None, incident.watch)
            and question.storm == incident.storm
        )

    found = list(filter(is_wanted, [*own_alerts, *monitor.firing()]))
    for name, watch in monitor.watches.items():
        if isinstance(question, Lookup) or (question.status != "firing" and question.watch in (None, name)):
            kept = watch.resolved(text)
            found += islice(filter(is_wanted, kept), most)
    return in_order(found)[:most]
