"""The functions of expressions that work on one text at a time. None stands for a missing result."""

import ipaddress
import math
import socket
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

from streamdetect.errors import ConfigError
from streamdetect.events.values import key_text, number_of

# RFC 1918, carrier-grade NAT, loopback and link-local addresses, and their IPv6 counterparts.
PRIVATE_NETWORKS = (
    *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16"),
    *("fc00::/7", "::1/128", "fe80::/10"),
)
_MAPPED_IPV4 = bytes(10) + b"\xff\xff"

# By an address's size in bytes and the number of its host bits, the prefixes of the networks.
Networks = dict[tuple[int, int], set[int]]


def join(*texts: str) -> str:
    return " ".join(texts)


def holds_whole(text: str, value: str) -> float:
    return float(len(text) >= len(value) - len(".0") and key_text(value).lower() in text.lower())


def substring(text: str, start: str, stop: str | None = None) -> str | None:
    bounds = number_of(start), len(text) if stop is None else number_of(stop)
    return text[int(bounds[0]) : int(bounds[1])] if math.isfinite(sum(bounds)) else None


def entropy(text: str) -> float:
    """Shannon's, in bits per character."""
    return sum([count * math.log2(len(text) / count) for count in sorted(Counter(text).values())]) / len(text)


def extract(pattern: Any, text: str) -> str | None:
    """The first group of the first match, or the whole match if the pattern has no group."""
    match = pattern.search(text.encode())
    found = match and match[min(pattern.groups, 1)]
    return found.decode(errors="replace") if found else None


def registered_domain(name: str) -> str | None:
    """A host that is given by its address stays that address."""
    host = name.partition(":")[0] if name.count(":") == 1 else name  # an HTTP Host header may have a port
    return host if _packed_address(host) else _public_suffixes().privatesuffix(host)


@cache
def _public_suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList  # reads the list that the package ships, which takes a moment

    return PublicSuffixList()


def subnet(ipv4_bits: int, ipv6_bits: int, address: str) -> str | None:
    if not (packed := _packed_address(address)):
        return None
    family, bits = (socket.AF_INET, min(ipv4_bits, 32)) if len(packed) == 4 else (socket.AF_INET6, ipv6_bits)
    host_bits = 8 * len(packed) - bits
    network = int.from_bytes(packed) >> host_bits << host_bits
    return f"{socket.inet_ntop(family, network.to_bytes(len(packed)))}/{bits}"


def read_networks(written: Sequence[Any]) -> Networks:
    networks: Networks = {}
    for text in (each for item in written for each in (PRIVATE_NETWORKS if item == "private" else [str(item)])):
        try:
            network = ipaddress.ip_network(text, strict=False)
        except ValueError:
            raise ConfigError(
                f"{text!r} is not a network. Write one like '10.0.0.0/8' or 'fd00::/8', or 'private'."
            ) from None
        host_bits = network.max_prefixlen - network.prefixlen
        prefix = int(network.network_address) >> host_bits
        networks.setdefault((network.max_prefixlen // 8, host_bits), set()).add(prefix)
    return networks


def in_network(networks: Networks, address: str) -> float | None:
    if not (packed := _packed_address(address)):
        return None
    number = int.from_bytes(packed)
    for (size, host_bits), prefixes in networks.items():
        if size == len(packed) and number >> host_bits in prefixes:
            return 1.0
    return 0.0


def _packed_address(text: str) -> bytes | None:
    """The C library parses an address ten times as fast as `ipaddress`."""
    try:
        if ":" not in text:
            return socket.inet_pton(socket.AF_INET, text)
        return socket.inet_pton(socket.AF_INET6, text.partition("%")[0]).removeprefix(_MAPPED_IPV4)
    except (OSError, ValueError):
        return None
