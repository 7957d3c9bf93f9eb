"""Times and decimals that a schema names, as JSON values: ISO 8601 text, and numbers.

Avro, Kafka Connect and Debezium each have their own names for them. A value out of range becomes missing.
"""

from base64 import b64decode
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import Any
from uuid import UUID

Convert = Callable[[Any], Any]

_EPOCH = datetime(1970, 1, 1)
_LARGEST_SCALE = 1000  # beyond any float, and a power of ten that is still quick to compute
_OUT_OF_RANGE = (ArithmeticError, TypeError, ValueError)


def iso_time(nanoseconds_each: int, zone: str, count: int) -> str | None:
    """So many units after 1970. With no `zone`, the time is later read in the config's `timezone`."""
    try:
        return (_EPOCH + timedelta(0, 0, count * nanoseconds_each // 1000)).isoformat() + zone
    except _OUT_OF_RANGE:
        return None


def _iso_date(days: int) -> str | None:
    time = iso_time(86_400 * 10**9, "", days)
    return time and time[:10]


def decimal_number(scale: Any, unscaled: Any) -> Any:
    """`unscaled` is a big-endian integer, which JSON holds as base64. With no decimals it stays exact, as ids must."""
    if not isinstance(unscaled, str | bytes):
        return unscaled  # Connect's `decimal.format=NUMERIC`
    try:
        whole = int.from_bytes(b64decode(unscaled) if isinstance(unscaled, str) else unscaled, signed=True)
        if abs(scale := int(scale)) > _LARGEST_SCALE or whole.bit_length() > _LARGEST_SCALE:
            return None
        return whole / 10**scale if scale > 0 else whole * 10**-scale
    except _OUT_OF_RANGE:
        return None


def _variable_scale_decimal(parts: Any) -> Any:
    return decimal_number(parts.get("scale"), parts.get("value")) if isinstance(parts, dict) else None


def _uuid(value: bytes | str) -> bytes | str:
    return str(UUID(bytes=value)) if isinstance(value, bytes) and len(value) == 16 else value


_TYPES: dict[str, Convert] = {
    "timestamp-millis": partial(iso_time, 10**6, "Z"),
    "timestamp-micros": partial(iso_time, 10**3, "Z"),
    "timestamp-nanos": partial(iso_time, 1, "Z"),
    "local-timestamp-millis": partial(iso_time, 10**6, ""),
    "local-timestamp-micros": partial(iso_time, 10**3, ""),
    "local-timestamp-nanos": partial(iso_time, 1, ""),
    "date": _iso_date,
    "uuid": _uuid,
    "org.apache.kafka.connect.data.Timestamp": partial(iso_time, 10**6, "Z"),
    "org.apache.kafka.connect.data.Date": _iso_date,
    # Debezium gives these names to columns that have no time zone.
    "io.debezium.time.Timestamp": partial(iso_time, 10**6, ""),
    "io.debezium.time.MicroTimestamp": partial(iso_time, 10**3, ""),
    "io.debezium.time.NanoTimestamp": partial(iso_time, 1, ""),
    "io.debezium.time.Date": _iso_date,
    "io.debezium.data.VariableScaleDecimal": _variable_scale_decimal,
}


def converter(name: Any, parameters: Mapping[str, Any]) -> Convert | None:
    """None for a type whose values stay as they are."""
    if name in ("decimal", "org.apache.kafka.connect.data.Decimal"):
        return partial(decimal_number, parameters.get("scale", 0))
    return _TYPES.get(str(name))
