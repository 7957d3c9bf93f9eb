"""An office's traffic with attacks planted, and the same as each tool would log it."""

import json
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

START, HOUR = 1_772_409_600, 3600


class Flow(NamedTuple):
    at: float
    source: str
    destination: str
    port: int
    sent: int = 0
    received: int = 0
    seconds: float = 0.0
    proto: str = "tcp"


def office(seed=0, version=4, count=3000):
    """Its flows over 30 hours, and each attack as its watch and an address that its page names."""
    random = np.random.default_rng(seed)

    def home(number):
        return f"10.{seed}.{number // 250}.{number % 250 + 1}" if version == 4 else f"fd00:{seed + 1}::{number + 1:x}"

    def away(number):
        return f"198.18.{number // 250}.{number % 250 + 1}" if version == 4 else f"2001:db8::{number + 1:x}"

    def times(hour, gap, count, jitter=0.0):
        return (hour * HOUR + np.cumsum(gap * random.uniform(1 - jitter, 1 + jitter, count))).tolist()

    def size(median):
        return int(median * random.lognormal())

    port, period = int(random.integers(1024, 9000)), float(np.exp(random.uniform(np.log(20), np.log(600))))
    ordinary = zip(random.uniform(0, 30 * HOUR, count).tolist(), random.zipf(1.5, count) % 200, strict=True)
    flows = [Flow(at, home(int(at) % 20), away(to), 443, size(2000), size(9000) + 400, size(2)) for at, to in ordinary]
    flows += [Flow(at, home(int(at) % 20), home(30), 443, 900, 4000, 1) for at in times(0, 900, 118, 1)]
    flows += [Flow(at, home(1), away(300), 123, 48, 48, 0.1, "udp") for at in times(0, 1024, 100)]
    flows += [Flow(at, home(h), away(301), 443, 700, 900, 0.2) for h in range(8) for at in times(h / 9, HOUR, 28)]
    flows += [Flow(at, away(400 + int(at) % 99), home(30), int(at) % 999) for at in times(0, 120, 880, 1)]
    flows += [Flow(at, away(302), home(30), 22, 1200, 2500, 3) for at in times(1, 90, 99, 0.05)]
    flows += [Flow(at, away(303), home(30), 443, 300, 900, 1) for at in times(0, HOUR, 29, 0.01)]  # a feed reader

    attacks = {
        ("port-scan", home(41)): [Flow(at, home(41), home(30), n) for n, at in enumerate(times(0, 0.3, 70), 1)],
        ("host-scan", home(42)): [Flow(at, home(42), home(100 + n), port) for n, at in enumerate(times(2, 0.2, 70))],
        ("slow-port-scan", home(43)): [Flow(at, home(43), home(31), n) for n, at in enumerate(times(3, 400, 40), 1)],
        ("slow-host-scan", home(44)): [Flow(at, home(44), home(100 + n), 445) for n, at in enumerate(times(4, 99, 60))],
        ("flood", home(45)): [Flow(at, home(45), away(310), 80) for at in times(8, 0.01, 500)],
        ("shared-flood", away(600)): [Flow(at, away(600), home(32), 443) for at in times(9, 0.001, 1100)],
        ("guessing", home(46)): [Flow(at, home(46), home(33), 22, 1200, 2500, 3) for at in times(10, 4, 70, 1)],
        ("guessed", away(311)): [
            Flow(at, away(311), home(30), 22, 90_000 if n == 30 else 1200, 900_000 if n == 30 else 2500, 3)
            for n, at in enumerate(times(12, 20, 31))
        ],
        ("beacon", away(312)): [Flow(at, home(47), away(312), port, 400, 500, 1) for at in times(6, period, 130, 0.3)],
        ("beacon", away(313)): [Flow(at, home(48), away(313), 443, 900, 500, 1) for at in times(0, HOUR, 29, 0.05)],
        ("inbound-beacon", away(316)): [
            Flow(at, away(316), home(30), 443, 300, 900, 1) for at in times(5, 90, 60, 0.1)
        ],
        ("retrying", away(314)): [Flow(at, home(49), away(314), port) for at in times(14, 60, 70, 0.9)],
        ("exfiltration", away(315)): [Flow(at, home(50), away(315), 443, 10**8, 9000, 99) for at in times(16, 99, 3)],
        ("new-service", home(30)): [Flow(28 * HOUR, home(51), home(30), port, 500, 900, 5)],
    }
    flows += [flow for planted in attacks.values() for flow in planted]
    return sorted(flows, key=lambda flow: flow.at + flow.seconds), set(attacks)


def _packets(size):
    return 4 + size // 1400 if size else 1


def _date(at, pattern="%Y-%m-%d %H:%M:%S.%f"):
    return datetime.fromtimestamp(START + at, UTC).strftime(pattern)


def zeek_event(at, source, destination, port, **more):
    ends = {"id.orig_h": source, "id.orig_p": 50_000, "id.resp_h": destination, "id.resp_p": port}
    return {"ts": round(START + at, 6), "uid": f"C{int(at * 1000):x}", **ends, **more}


def zeek(flow):
    lasted = {"duration": flow.seconds, "orig_bytes": flow.sent, "resp_bytes": flow.received}
    return zeek_event(*flow[:4], proto=flow.proto, conn_state="SF" if flow.received else "S0") | {
        **(lasted if flow.received else dict.fromkeys(lasted)),
        "history": "ShADadFf" if flow.received else "S",
        "orig_pkts": _packets(flow.sent),
        "orig_ip_bytes": flow.sent + 52 * _packets(flow.sent),
    }


def suricata_event(at, kind, source, destination, port, **more):
    ends = {"src_ip": source, "src_port": 50_000, "dest_ip": destination, "dest_port": port}
    return {"timestamp": _date(at, "%FT%T.%f+0000"), "flow_id": int(at * 1000), "event_type": kind, **ends, **more}


def suricata(flow):
    there, back = _packets(flow.sent), _packets(flow.received)
    totals = {"pkts_toserver": there, "pkts_toclient": back, "age": int(flow.seconds)}
    totals |= {"bytes_toserver": flow.sent + 66 * there, "bytes_toclient": flow.received + 66 * back}
    totals["end"] = _date(flow.at + flow.seconds, "%FT%T.%f+0000")
    return suricata_event(flow.at + flow.seconds + 60, "flow", *flow[1:4], proto=flow.proto.upper(), flow=totals)


def argus(flow):
    sent, received = (size + 60 * _packets(size) for size in (flow.sent, flow.received))
    return {
        "StartTime": _date(flow.at, "%Y/%m/%d %H:%M:%S.%f"), "Dur": flow.seconds, "Proto": flow.proto,
        "SrcAddr": flow.source, "Sport": 50_000, "DstAddr": flow.destination, "Dport": flow.port,
        "State": "FSPA_FSPA" if flow.received else "S_RA", "TotPkts": _packets(flow.sent) + _packets(flow.received),
        "TotBytes": sent + received, "SrcBytes": sent,
    }  # fmt: skip


def nfdump(flow):
    return {
        "ts": _date(flow.at)[:19], "te": _date(flow.at + flow.seconds)[:19], "td": flow.seconds, "sa": flow.source,
        "da": flow.destination, "sp": 50_000, "dp": flow.port, "pr": flow.proto.upper(),
        "flg": "...AP.SF" if flow.received else "......S.", "ipkt": _packets(flow.sent) + flow.received // 2800,
        "ibyt": flow.sent + 52 * (_packets(flow.sent) + flow.received // 2800), "opkt": 0, "obyt": 0,
    }  # fmt: skip


def nfdump_short(flow):
    row = nfdump(flow)
    return {
        "firstSeen": _date(flow.at)[:23], "duration": flow.seconds, "proto": 6 if flow.proto == "tcp" else 17,
        "srcAddr": flow.source, "srcPort": 50_000, "dstAddr": flow.destination, "dstPort": flow.port,
        "packets": row["ipkt"], "bytes": row["ibyt"], "flows": 1,
    }  # fmt: skip


def as_zeek(events):
    rows = ("\t".join("-" if value is None else str(value) for value in event.values()) for event in events)
    return "\n".join(["#separator \\x09", "#unset_field\t-", "\t".join(["#fields", *events[0]]), *rows, "#close\t1\n"])


def as_json(events):
    return "".join(json.dumps({k: v for k, v in event.items() if v is not None}) + "\n" for event in events)


def as_commas(events):
    return "".join(",".join(map(str, row)) + "\n" for row in [events[0], *(event.values() for event in events)])
