"""Ready configs for the logs of networks and servers, put together from the YAML files in this folder.

A file in logs/ derives common fields, such as `source` and `answered`, from what one tool writes. A file in watches/
has the watches for one kind of event, written in those fields, and says under `noise` which of those events are
attacks not worth a page when they come from the internet. A config gets only the derived fields that it reads.
"""

import ipaddress
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from streamdetect.cli.proposal.draft import Draft
from streamdetect.cli.proposal.sample import MOSTLY, FileSample, read_sample
from streamdetect.config import Config, load_config
from streamdetect.errors import InputError
from streamdetect.events import Batch, Decoder, Expression, Schema
from streamdetect.events.values import loose_name


class KnownLog(NamedTuple):
    """`sign` is a condition that a good share of its events meet. Each kind of event in `watches` has one too.

    The first field of `sign` is in all that the tool writes, even in its logs about itself.
    """

    sign: str
    watches: dict[str, str]
    line_format: str | None = None

    def wrote(self, sample: FileSample) -> bool:
        return sample.line_format == self.line_format and _share(self.sign, sample) >= _SIGNIFICANT


def _has(*fields: str) -> str:
    return " and ".join(f"{field} != null" for field in fields)


_ALWAYS = "true"
LOGS = {
    "zeek": KnownLog(
        _has("ts", "id.orig_h", "id.resp_h"),
        {
            "connections": "conn_state != null or orig_ip_bytes != null",
            "dns": _has("query"),
            "web": _has("method", "uri"),
            "web-clients": _has("method", "uri"),
            "tls": "established != null or server_name != null",
            "logins": _has("auth_attempts"),
        },
    ),
    "suricata": KnownLog(
        _has("timestamp", "event_type", "src_ip", "dest_ip"),
        dict.fromkeys(["connections", "dns", "web", "web-clients", "tls", "alerts"], _ALWAYS),
    ),
    "argus": KnownLog(_has("StartTime", "SrcAddr", "DstAddr", "Dport"), {"connections": _ALWAYS}),
    "nfdump": KnownLog(_has("te", "sa", "da", "dp", "flg"), {"connections": _ALWAYS}),
    "nfdump-short": KnownLog(_has("firstSeen", "srcAddr", "dstAddr", "dstPort"), {"connections": _ALWAYS}),
    "access": KnownLog(_has("client"), {"web": _ALWAYS, "web-server": _ALWAYS}, "combined"),
    "auth": KnownLog("starts_with(program, 'sshd')", {"logins": _ALWAYS}, "syslog"),
}

_SIGNIFICANT = 0.1  # of a file's events. The rest may be of other kinds, as are Suricata's statistics
_GLANCE = 200  # events of each further file
# An entry of `derive`, with the comments above it and the lines that continue it.
_ENTRY = re.compile(r"(?:^  #.*\n)*^  (\w+):.*\n(?:^    .*\n)*", re.MULTILINE)
_PROSE = re.compile(r'(?:^| )#.*|reason: "[^"]*"', re.MULTILINE)  # whose words are not fields that the config reads
_PREFIXES = {4: (32, 24, 16), 6: (128, 64, 48)}


def propose_preset(draft: Draft, first: FileSample, others: Sequence[Path]) -> bool:
    """False if these are no logs that have a preset."""
    samples = [first]
    # Zeek's folder also holds logs about Zeek itself, and one of those may come first.
    if any(field.name == "ts" for field in first.fields):
        for path in filter(Path.is_file, others):
            with suppress(InputError):  # it may have no events yet, and a scan reports whatever else is wrong with it
                samples.append(read_sample(path, str(path), _GLANCE))
    for name, log in LOGS.items():
        own = [each for each in samples if log.wrote(each)]
        if kinds := [kind for kind, sign in log.watches.items() if any(_share(sign, each) for each in own)]:
            draft.title = f"The preset for {', '.join(kinds)}. Its limits follow from what the attacks are; edit any."
            if len(samples) > 1:
                draft.setting("name", name)
            draft.preset = assemble(name, kinds)
            config = load_config(yaml.load(draft.text(), yaml.BaseLoader))
            draft.setting("home", *_home(config, own[0]))
            if optional := [each for each in config.schema.fields if min(_filled(each, samples)) < MOSTLY]:
                draft.setting("optional", optional, "Fields that only some events have.")
            return True
    return False


def by_tool(paths: Sequence[Path]) -> list[list[Path]]:
    """The files in sets that one config can read: those of each tool, those of each text format, and the rest."""
    found: dict[Path, tuple[str | None, set[str]]] = {}
    signs: dict[str, None] = {}  # a field for each tool that is met
    for path in filter(Path.is_file, paths if len(paths) > 1 else ()):
        with suppress(InputError):  # it goes with the first set, whose scan reports whatever is wrong with it
            sample = read_sample(path, str(path), _GLANCE)
            found[path] = sample.line_format, {loose_name(field.name) for field in sample.fields}
            signs |= {loose_name(Expression(log.sign).fields[0]): None for log in LOGS.values() if log.wrote(sample)}
    keys = {path: text or next(filter(names.__contains__, signs), "") for path, (text, names) in found.items()}
    sets: dict[str, list[Path]] = {}
    for path in paths:
        sets.setdefault(keys.get(path, next(iter(keys.values()), "")), []).append(path)
    return list(sets.values())


def assemble(log: str, kinds: Sequence[str]) -> str:
    """The YAML for these kinds of event in one tool's log."""
    (settings, own), (group, common) = (_read(f"logs/{name}").split("derive:\n") for name in (log, "common"))
    heads, _, watches = zip(*(_read(f"watches/{kind}").partition("watches:\n") for kind in kinds), strict=True)
    text = "watches:\n" + "".join(watches)
    if noise := re.findall("noise: (.*)", "".join(heads)):
        text += _read("watches/internet").removeprefix("watches:\n").replace("NOISE", " or ".join(noise))
    entries: dict[str, str] = {}
    for entry in _ENTRY.finditer(own + common):
        entries.setdefault(entry[1], entry[0])
    for name, entry_text in reversed(entries.items()):
        if re.search(rf"(?<![\w.'-]){name}(?![\w:.-])", _PROSE.sub("", text)):
            text = entry_text + text
    return f"{settings}{group}derive:\n{text}"


def _read(name: str) -> str:
    return files(__name__).joinpath(f"{name}.yaml").read_text(encoding="utf-8")


def _events(sample: FileSample, decoder: Decoder) -> Batch:
    """Names match as loosely as those of a CSV header do."""
    columns = {loose_name(field.name): field.column.as_list() for field in sample.fields}
    absent = [None] * sample.events
    return decoder.columns({name: columns.get(loose_name(name), absent) for name in decoder.schema.fields})


def _share(condition: str, sample: FileSample) -> float:
    expression = Expression(condition)
    events = _events(sample, Decoder(Schema(expression.fields)))
    return float(expression.holds(events).mean()) if expression.fields else 1.0


def _filled(name: str, samples: list[FileSample]) -> list[float]:
    key = loose_name(name)
    return [sum(own.filled for own in each.fields if loose_name(own.name) == key) / each.events for each in samples]


def _home(config: Config, sample: FileSample) -> tuple[list[str], str]:
    """If most events have neither end at home, the narrowest network that is at one end of most of those."""
    advice = "Your own networks. Add any public ones, as in [private, 192.0.2.0/24]."
    events = _events(sample, Decoder(config.schema))
    if {"from_home", "to_home"} <= config.derive.keys():
        strange = np.flatnonzero(Expression("not from_home and not to_home").holds(events))
        ends = [events.column(end).take(strange).texts for end in ("source", "destination")]
        for level in range(3) if 2 * len(strange) > len(events) else ():
            counts: Counter[str] = Counter()
            for pair, count in Counter(zip(*ends, strict=True)).items():
                counts.update(dict.fromkeys((_network(address, level) for address in pair), count))
            [(network, count)] = counts.most_common(1)
            if count >= 0.9 * len(strange):
                return ["private", network], f"{advice} This one is a guess: check it."
    return ["private"], advice


def _network(address: str | None, level: int) -> str:
    bits = _PREFIXES[6 if ":" in str(address) else 4][level]
    return str(ipaddress.ip_network(f"{str(address).partition('%')[0]}/{bits}", strict=False))
