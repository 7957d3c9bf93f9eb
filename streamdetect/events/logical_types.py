"""Times and decimals that a schema names, as JSON values: ISO 8601 text, and numbers.

Avro, Kafka Connect and Debezium each have their own names for them. A value out of range becomes missing.
"""

from base64 import b64decode
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any
from uuid import UUID

Convert = Callable[[Any], Any]

_INSTANT, _LOCAL = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)
_DAY, _MILLISECOND, _MICROSECOND = timedelta(days=1), timedelta(milliseconds=1), timedelta(microseconds=1)
_LARGEST_SCALE = 1000  # beyond any float, and a power of ten that is still quick to compute
_OUT_OF_RANGE = (ArithmeticError, TypeError, ValueError)


def _since(start: date, unit: timedelta, counts_per_unit: int = 1) -> Convert:
    """msgspec writes the result as ISO 8601. A time with no zone is later read in the config's `timezone`."""

    def convert(count: int) -> date | None:
        try:
            return start + unit * (count // counts_per_unit)
        except _OUT_OF_RANGE:
            return None

    return convert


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


from_nanoseconds = _since(_INSTANT, _MICROSECOND, 1000)

_TYPES: dict[str, Convert] = {
    "timestamp-millis": _since(_INSTANT, _MILLISECOND),
    "timestamp-micros": _since(_INSTANT, _MICROSECOND),
    "timestamp-nanos": from_nanoseconds,
    "local-timestamp-millis": _since(_LOCAL, _MILLISECOND),
    "local-timestamp-micros": _since(_LOCAL, _MICROSECOND),
    "local-timestamp-nanos": _since(_LOCAL, _MICROSECOND, 1000),
    "date": _since(_LOCAL.date(), _DAY),
    "uuid": _uuid,
    "org.apache.kafka.connect.data.Timestamp": _since(_INSTANT, _MILLISECOND),
    "org.apache.kafka.connect.data.Date": _since(_LOCAL.date(), _DAY),
    # Debezium gives these names to columns that have no time zone.
    "io.debezium.time.Timestamp": _since(_LOCAL, _MILLISECOND),
    "io.debezium.time.MicroTimestamp": _since(_LOCAL, _MICROSECOND),
    "io.debezium.time.NanoTimestamp": _since(_LOCAL, _MICROSECOND, 1000),
    "io.debezium.time.Date": _since(_LOCAL.date(), _DAY),
    "io.debezium.data.VariableScaleDecimal": _variable_scale_decimal,
}


def converter(name: Any, parameters: Mapping[str, Any]) -> Convert | None:
    """None for a type whose values stay as they are."""
    if name in ("decimal", "org.apache.kafka.connect.data.Decimal"):
        return partial(decimal_number, parameters.get("scale", 0))
    return _TYPES.get(str(name))
