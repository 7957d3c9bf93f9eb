"""Watches for scans, floods, beacons and exfiltration, in the logs of network monitors."""

from typing import NamedTuple

from streamdetect.cli.proposal.draft import Draft
from streamdetect.cli.proposal.event_time import TimeColumn, find_time_columns
from streamdetect.cli.proposal.sample import SampledField
from streamdetect.events import TimeReader


class NetworkLog(NamedTuple):
    """What one tool calls the parts of a connection."""

    tool: str
    time: str
    source: str
    destination: str
    port: str
    sent: str
    duration: str | None = None  # if `time` is the start
    connections: str = ""  # which events are whole connections, if not all


LOGS = (
    NetworkLog("Zeek", "ts", "id.orig_h", "id.resp_h", "id.resp_p", "orig_ip_bytes", "duration"),
    NetworkLog(
        "Suricata", "timestamp", "src_ip", "dest_ip", "dest_port", "flow.bytes_toserver", None, "event_type == 'flow'"
    ),
    NetworkLog("Argus", "StartTime", "SrcAddr", "DstAddr", "Dport", "SrcBytes", "Dur"),
)


def propose_network(draft: Draft, fields: list[SampledField]) -> bool:
    """False if this is no such log."""
    known = {field.name: field for field in fields if field.counts}
    for log in LOGS:
        needed = {log.time, log.source, log.destination, log.port, *log.connections.split()[:1]}
        if needed <= known.keys():
            time = known[log.time]
            # A replayed capture's clock may start at zero.
            times = TimeColumn(time, TimeReader().seconds(time.column)) if time.is_numeric else None
            if times := times or next(iter(find_time_columns([time])), None):
                times.write(draft, plus=log.duration if log.duration in known else None)
                draft.notes.append(f"The fields are those of {log.tool}. Each min_change keeps small changes quiet.")
                _add_watches(draft, log, has_sizes=log.sent in known)
                return True
    return False


def _add_watches(draft: Draft, log: NetworkLog, has_sizes: bool) -> None:
    def surge(name: str, purpose: str, measure: str, by: str, window: str, least: int, where: str = "") -> None:
        draft.watch(
            name,
            purpose,
            where=where,
            window=window,
            fields=[measure],
            by=[by],
            direction="up",
            min_change=str(least),
            method="baseline",
        )

    surge("port-scan", "one host tries many ports", f"distinct({log.port})", log.source, "1m", 20)
    surge("host-scan", "one host tries many hosts", f"distinct({log.destination})", log.source, "1m", 20)
    surge("flood", "one host gets many connections", "count()", log.destination, "1m", 100)
    draft.watch(
        "beacon",
        "one host calls another like clockwork, as time servers and updaters also do",
        where=log.connections,
        window="1h",
        fields=["cv(gap)"],
        by=[log.source, log.destination],
        against="peers",
        direction="down",
        min_count="20",
        # Pairs with few connections look steady by chance, so no score is rare enough for the budget.
        statistic_threshold="1.5",
        min_change="80%",
        severity="info",
        method="baseline",
    )
    if has_sizes:
        sent = f"sum({log.sent})"
        surge("exfiltration", "one host sends far more than usual", sent, log.source, "10m", 10**7, log.connections)
