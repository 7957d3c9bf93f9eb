import msgspec

from streamdetect.monitor import Change, Evidence, Incident

FIRING = Incident(
    id="a1",
    monitor="payments",
    watch="amount",
    entity={"card": "c17"},
    status="firing",
    severity="warning",
    opened="2018-04-01T00:00:00Z",
    ended=None,
    position=7,
    score=8.25,
    anomalies=1,
    summary="card c17 spent 4,900",
    runbook=None,
    evidence=Evidence("baseline", 12.0, 6.0, [], []),
)


def incident(**changes):
    return msgspec.structs.replace(FIRING, **changes)


def opened(*ids, **changes):
    return [Change("opened", incident(id=name, **changes)) for name in ids]


def updated(*ids, anomalies=2, **changes):
    return [Change("updated", incident(id=name, anomalies=anomalies, **changes)) for name in ids]


def resolved(*ids, anomalies=9, **changes):
    over = {"status": "resolved", "ended": "2018-04-01T00:10:00Z", "anomalies": anomalies} | changes
    return [Change("resolved", incident(id=name, **over)) for name in ids]
