"""An office's connections as Zeek logs them, with one attack of each kind planted."""

import numpy as np

START = 1_772_409_600
HOUR = 3600
FIELDS = ["ts", "uid", "id.orig_h", "id.resp_h", "id.resp_p", "duration", "orig_ip_bytes"]
PLANTED = {
    ("port-scan", "10.0.0.3"),
    ("host-scan", "10.0.0.4"),
    ("flood", "10.0.1.1"),
    ("beacon", "10.0.0.6 203.0.113.9"),
    ("exfiltration", "10.0.0.7"),
}


def connections(seed=0, count=30_000):
    random = np.random.default_rng(seed)
    hosts, servers = random.integers(20, size=count), random.zipf(1.5, count) % 50
    rows = [
        (at, f"10.0.0.{host}", f"192.0.2.{server}", 443 if server % 3 else 80, random.exponential(2), size)
        for at, host, server, size in zip(
            random.uniform(0, 12 * HOUR, count), hosts, servers, random.lognormal(7, 1, count), strict=True
        )
    ]
    rows += [(6 * HOUR + port / 10, "10.0.0.3", "192.0.2.40", port, None, 60) for port in range(1, 90)]
    rows += [(7 * HOUR + host / 10, "10.0.0.4", f"10.0.2.{host}", 22, None, 60) for host in range(200)]
    rows += [(8 * HOUR + random.uniform(0, 8), f"10.0.0.{at % 20}", "10.0.1.1", 80, None, 60) for at in range(400)]
    rows += [(9 * HOUR + at * 60 + random.normal(), "10.0.0.6", "203.0.113.9", 443, 0.1, 300) for at in range(120)]
    rows += [(10 * HOUR, "10.0.0.7", "203.0.113.77", 443, 200, 2e9)]
    rows.sort(key=lambda row: row[0] + (row[4] or 0))
    return [
        dict(zip(FIELDS, (round(START + at, 6), f"C{number}", *ends, lasted, int(size)), strict=True))
        for number, (at, *ends, lasted, size) in enumerate(rows)
    ]


def as_zeek(events):
    rows = ("\t".join("-" if value is None else str(value) for value in event.values()) for event in events)
    return "\n".join(["#separator \\x09", "#unset_field\t-", "\t".join(["#fields", *FIELDS]), *rows, "#close\t1\n"])
