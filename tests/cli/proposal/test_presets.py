"""Each preset pages for the attacks planted in its kind of log, and for nothing else."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest
import yaml

from streamdetect.cli.proposal import propose
from streamdetect.cli.proposal.presets import LOGS, assemble
from streamdetect.config import load_config
from streamdetect.events import Decoder
from streamdetect.monitor import Monitor
from tests.cli.calls import call
from tests.cli.proposal import traffic
from tests.cli.proposal.traffic import (
    HOUR,
    START,
    Flow,
    as_commas,
    as_json,
    as_zeek,
    office,
    suricata_event,
    zeek_event,
)

NOISE = ("internet-noise", "")


@pytest.fixture
def scan(tmp_path):
    def scan(*texts):
        paths = [tmp_path / f"{number}.log" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        result = call("scan", *paths, "--incidents", "-")
        assert result.exit_code == 0, result.output
        return [json.loads(line) for line in result.stdout.splitlines()]

    return scan


def assert_finds(incidents, planted):
    """Each of `planted` is a watch and some words of its incident."""
    assert sorted(each["watch"] for each in incidents) == sorted(watch for watch, _ in planted)
    for watch, words in planted:
        assert any(each["watch"] == watch and words in each["summary"] for each in incidents), (watch, words)


@pytest.mark.parametrize(
    ("tool", "write", "version"),
    [
        ("zeek", as_zeek, 4),
        ("zeek", as_json, 6),
        ("suricata", as_json, 4),
        ("argus", as_commas, 6),
        ("nfdump", as_commas, 4),
        ("nfdump_short", as_commas, 4),
    ],
)
def test_attacks_in_connections(scan, tool, write, version):
    flows, planted = office(len(tool) + version, version, count=1000)

    incidents = scan(write(list(map(getattr(traffic, tool), flows))))

    assert_finds(incidents, {*planted, NOISE})
    for incident in incidents:
        named = {*incident["entity"], *(each["field"] for each in incident["evidence"]["shown"])}
        named |= {each["field"] for each in incident["evidence"]["fields"]}
        assert {"source", "destination", "port"} < named
        assert (incident["severity"] == "info") == (incident["watch"] == "internet-noise")


def test_batches_and_restarts_change_no_incident(tmp_path):
    lines = as_json(list(map(traffic.zeek, office(count=200)[0]))).encode().splitlines(keepends=True)
    (path := tmp_path / "conn.log").write_bytes(b"".join(lines))
    config = load_config(yaml.load(propose(path, "conn.log").text(), yaml.BaseLoader))

    def changes(size):
        monitor, found = Monitor.from_config(config), []
        for start in range(0, len(lines), size):
            found += monitor.process(Decoder(config.schema).lines(b"".join(lines[start : start + size]))).changes
            monitor = Monitor.from_config(config, monitor.save())
        return found

    assert changes(700) == changes(len(lines)) != []


def test_packets_that_nobody_acknowledges_are_a_flood_and_an_upload_is_none(scan):
    def stream(host, proto, history, packets):
        event = traffic.zeek(Flow(host, f"10.0.0.{host}", "198.18.0.1", 9000, proto=proto))
        return event | {"history": history, "duration": 10, "resp_bytes": 0, "orig_pkts": packets}

    harmless = [stream(1, "tcp", "ShADaFf", 50_000), stream(2, "udp", "D", 3000)]
    pings = [zeek_event(n, "10.0.0.5", f"10.0.1.{n}", 0, proto="icmp", conn_state="OTH") for n in range(30)]
    events = [*harmless, stream(3, "tcp", "S", 3000), stream(4, "udp", "D", 9000)]

    incidents = scan(as_json(events + [ping | {"id.orig_p": 8} for ping in pings]))

    assert_finds(incidents, {("packet-flood", "10.0.0.3"), ("packet-flood", "10.0.0.4"), ("host-scan", "port icmp")})


def names(count, length, seed=0):
    return ["".join(row) for row in np.random.default_rng(seed).choice(list("abcdefghijk"), (count, length))]


def lookups():
    """Each is a time, a client, a name and a result."""
    rows = [(n * 7, f"10.0.0.{n % 5}", f"edge{n % 60}.example.com", "NOERROR") for n in range(600)]
    rows += [(n * 3, "10.0.0.6", f"{n}.0.0.10.in-addr.arpa", "NXDOMAIN") for n in range(200)]
    rows += [(n * 3, "10.0.0.6", f"{name}.local", "NXDOMAIN") for n, name in enumerate(names(60, 8))]
    rows += [(n * 20, "10.0.0.7", f"{name}.t.example.co.uk", "NOERROR") for n, name in enumerate(names(80, 50))]
    return sorted(rows + [(n * 9, "10.0.0.8", f"{name}.net", "NXDOMAIN") for n, name in enumerate(names(50, 12))])


def requests():
    """Each is a time, a client, a server, a path and a status."""
    rows = [(n * 11 + n * n % 7 * 9, f"10.0.0.{n % 5}", "10.0.1.1", f"/{n % 9}", [401, 200][n % 2]) for n in range(400)]
    rows += [(900 + n, "10.0.0.9", "10.0.1.1", f"/{name}?q=1", 404) for n, name in enumerate(names(90, 6))]
    rows += [(1900 + n, "10.0.0.10", "10.0.1.1", "/admin", 401) for n in range(90)]
    rows += [(2500 + n, "198.18.0.1", "10.0.1.1", f"/{name}", 404) for n, name in enumerate(names(90, 6))]
    return sorted(rows + [(3100 + n, "198.18.0.2", "10.0.1.1", "/admin", 401 if n < 40 else 200) for n in range(41)])


IN_LOOKUPS = {("dns-tunnel", "10.0.0.7, domain example.co.uk"), ("generated-names", "10.0.0.8")}
IN_REQUESTS = {("web-probing", "10.0.0.9"), ("web-guessing", "10.0.0.10"), ("web-guessed", "198.18.0.2"), NOISE}
CALLS = [(n * 1800, "10.0.0.11", f"198.18.1.{n}") for n in range(30)]  # to one name, whose address keeps changing
IN_CALLS = {("web-beacon", "c.example.net: every 1,800 s"), ("tls-beacon", "d.example.net: every 1,800 s")}


@pytest.mark.parametrize("write", [as_zeek, as_json])
def test_zeeks_logs_are_scanned_together(scan, write):
    dns = [zeek_event(at, ip, "10.0.1.53", 53, query=name, rcode_name=result) for at, ip, name, result in lookups()]
    http = [zeek_event(*row[:3], 80, method="GET", host=None, uri=row[3], status_code=row[4]) for row in requests()]
    http += [zeek_event(*row, 80, method="GET", host="c.example.net", uri="/a", status_code=200) for row in CALLS]
    ssl = [zeek_event(*row, 443, server_name="d.example.net", established="T") for row in CALLS]
    ssh = [zeek_event(n, "10.0.0.12", "10.0.1.1", 22, auth_success="F", auth_attempts=3) for n in range(9)]
    ssh += [
        zeek_event(9 + n, "198.18.0.3", "10.0.1.1", 22, auth_success="FT"[n > 5], auth_attempts=3) for n in range(7)
    ]
    conn = [traffic.zeek(Flow(n, "10.0.0.13", "10.0.1.1", n)) for n in range(1, 60)]
    own = [{"ts": START + 60 * n, "peer": "worker", "gaps": n} for n in range(9)]

    incidents = scan(*map(write, [own, conn, dns, http, ssh, ssl]))

    logins = {("login-guessing", "10.0.0.12"), ("login-guessed", "198.18.0.3")}
    assert_finds(incidents, {*IN_LOOKUPS, *IN_REQUESTS, *IN_CALLS, *logins, ("port-scan", "10.0.0.13")})


def test_suricatas_events_go_to_the_watches_for_their_type(scan):
    events = [
        suricata_event(at, "dns", ip, "10.0.1.53", 53, dns={"rrname": name, "rcode": result})
        for at, ip, name, result in lookups()
    ]
    events += [
        suricata_event(row[0], "http", *row[1:3], 80, http={"url": row[3], "status": row[4]}) for row in requests()
    ]
    for at, *ends in CALLS:
        events.append(
            suricata_event(at, "http", *ends, 80, http={"hostname": "c.example.net", "url": "/", "status": 200})
        )
        events.append(suricata_event(at, "tls", *ends, 443, tls={"sni": "d.example.net"}))
    # A server sends files to many of a client's ports.
    events += [suricata_event(n / 9, "fileinfo", "10.0.1.1", "10.0.0.1", 1024 + n, proto="TCP") for n in range(200)]
    alert = {"signature": "Odd check-in", "severity": 1}
    events += [
        suricata_event(50, "anomaly", "10.0.0.1", "10.0.1.1", 80),
        suricata_event(60, "alert", "198.18.0.4", "10.0.1.1", 80, alert=alert),
        suricata_event(70, "alert", "198.18.0.5", "10.0.0.14", 50_000, alert=alert, direction="to_client"),
        {"timestamp": events[0]["timestamp"], "event_type": "stats", "stats": {"uptime": 8}},
    ]

    incidents = scan(as_json(sorted(events, key=lambda event: event["timestamp"])))

    assert_finds(incidents, {*IN_LOOKUPS, *IN_REQUESTS, *IN_CALLS, ("signature", "source 10.0.0.14")})


def moment(at):
    return datetime.fromtimestamp(START + at, UTC)


def test_attacks_in_an_access_log(scan):
    line = '{1} - - [{0:%d/%b/%Y:%X} +0000] "GET {2} HTTP/1.1" {3} 500 "-" "curl"\n'
    text = "".join(line.format(moment(at), client, path, status) for at, client, _, path, status in requests())

    assert_finds(scan(text), IN_REQUESTS)


def test_guessing_in_an_auth_log_pages_once_it_succeeds(scan):
    failed = "Failed password for {} from {} port 50000 ssh2"
    rows = [(n * 60, failed.format("invalid user x from 10.0.0.66", f"198.18.0.{n % 3}")) for n in range(300)]
    rows += [(HOUR, f"message repeated 12 times: [ {failed.format('ann', '198.18.1.1')}]")]
    rows += [(HOUR + 9, "Accepted password for ann from 198.18.1.1 port 50000 ssh2")]
    rows += [
        (n * 999, failed.format("bob", "198.18.1.2").replace("Failed", "Accepted" if n % 3 else "Failed"))
        for n in range(18)
    ]
    rows += [(2 * HOUR + n, failed.format(f"user{n}", "10.0.0.15")) for n in range(30)]

    incidents = scan("".join(f"{moment(at):%FT%X}Z web sshd[7]: {message}\n" for at, message in sorted(rows)))

    assert_finds(incidents, {("login-guessed", " ann"), ("login-guessing", "10.0.0.15"), NOISE})


def test_the_logs_of_several_tools_are_scanned_together(scan, tmp_path):
    line = '{1} - - [{0:%d/%b/%Y:%X} +0000] "GET {2} HTTP/1.1" {3} 500 "-" "curl"\n'
    access = "".join(line.format(moment(at), client, path, status) for at, client, _, path, status in requests())
    failed = "web sshd[7]: Failed password for root from 10.0.0.15 port 50000 ssh2\n"
    auth, rotated = "".join(f"{moment(n):%FT%X}Z {failed}" for n in range(30)), f"{moment(-9):%FT%X}Z web cron: hi\n"
    conn = as_zeek([traffic.zeek(Flow(port / 3, "10.0.0.1", "10.0.0.2", port)) for port in range(1, 70)])
    about_zeek = as_json([{"ts": START, "mem": 70}])

    incidents = scan(conn, auth, access, about_zeek, rotated)

    assert_finds(incidents, {("port-scan", "10.0.0.1"), ("login-guessing", "10.0.0.15"), *IN_REQUESTS})
    paths = sorted(tmp_path.glob("*.log"))
    printed = call("scan", *paths, "--scores", tmp_path / "out.csv").stdout
    assert all(f"{names}\nScanned" in printed for names in ("0.log, 3.log", "1.log, 4.log", "2.log"))
    assert len((tmp_path / "out.zeek.csv").read_text().splitlines()) == 1 + 69 + 1
    assert f"Another config is needed for {paths[2]}." in call("init", *paths).stderr


def test_probes_that_zeek_logs_five_minutes_late_are_found_in_the_order_written(tmp_path):
    prompt = [(at, traffic.zeek(Flow(at, "10.0.0.2", "198.18.0.1", 443, 900, 900, 1))) for at in range(0, 900, 2)]
    probes = [
        (400 + n / 9, zeek_event(100 + n / 9, "10.0.0.1", f"10.0.1.{n}", 22, conn_state="OTH")) for n in range(30)
    ]
    probes.append((255, zeek_event(250, "10.0.0.1", "10.0.2.1", 22)))  # a later attempt, which is logged at once
    written = sorted(prompt + [(at, event | {"proto": "tcp"}) for at, event in probes], key=lambda pair: pair[0])
    (path := tmp_path / "conn.log").write_text(as_json([event for _, event in written]))

    assert "source 10.0.0.1, port 22: tried 30 hosts" in call("scan", path, "--keep-order").stdout


def test_a_public_home_network_is_guessed_or_taken_from_zeek(scan, tmp_path):
    flows = [Flow(n * 30, f"198.18.{n % 7}.1", f"192.0.2.{n % 5}", n) for n in range(1, 300)]
    flows += [Flow(9000 + n, "192.0.2.9", "198.19.0.1", n) for n in range(1, 40)]
    marked = [
        traffic.zeek(flow) | {"local_orig": "192" in flow.source, "local_resp": "192" in flow.destination}
        for flow in flows
    ]

    for text, home in ((as_commas(list(map(traffic.argus, flows))), ["192.0.2.0/24"]), (as_json(marked), [])):
        assert_finds(scan(text), {("port-scan", "192.0.2.9"), NOISE})
        assert yaml.safe_load(call("init", tmp_path / "0.log").stdout)["home"] == ["private", *home]


def test_the_first_long_connection_to_an_address_is_listed_at_info(scan):
    flows = [Flow(hour * HOUR, f"10.0.0.{hour + 1}", "198.18.0.9", 443, 900, 900, 5 * HOUR) for hour in range(3)]
    (incident,) = scan(as_zeek([traffic.zeek(flow) for flow in flows]))
    assert (incident["watch"], incident["severity"], incident["anomalies"]) == ("long-connection", "info", 1)
    assert all(words in incident["summary"] for words in ("18,000", "198.18.0.9", "10.0.0.1", "port 443"))


def test_a_host_that_attacks_in_bursts_is_one_page_until_it_has_been_quiet_for_hours(scan):
    minutes = [0, 18, 100, 400, 1200]
    flows = [Flow(60 * at + n / 50, "10.0.0.1", f"198.18.{at % 256}.9", 80) for at in minutes for n in range(600)]
    incidents = sorted(scan(as_zeek(list(map(traffic.zeek, flows)))), key=lambda each: each["opened"])
    assert [each["group"] is None for each in incidents if each["watch"] == "flood"] == [True, *[False] * 3, True]


@pytest.mark.parametrize("log", LOGS)
def test_every_rule_of_a_preset_says_in_its_own_words_what_happened(log):
    watches = load_config(yaml.load(assemble(log, list(LOGS[log].watches)), yaml.BaseLoader)).watches
    assert {watch.reason is not None for watch in watches.values() if watch.rule} == {True}


def test_spaces_at_the_ends_of_lines_change_no_incident(scan):
    log = as_zeek([traffic.zeek(Flow(n, "10.0.0.1", "10.0.0.2", n)) for n in range(1, 40)])
    (incident,) = scan(log)
    assert incident["summary"].startswith("source 10.0.0.1, destination 10.0.0.2: tried 39 ports in 2m and got no")
    assert scan(log.replace("\n", "  \n")) == [incident]


def test_letter_case_changes_no_incident(scan):
    text = as_commas([traffic.argus(Flow(port / 3, "10.0.0.1", "10.0.0.2", port)) for port in range(1, 70)])
    assert [each["watch"] for each in scan(text)] == [each["watch"] for each in scan(text.upper())] == ["port-scan"]
