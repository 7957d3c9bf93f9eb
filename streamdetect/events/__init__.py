"""Bytes to columns, and expressions on them."""

from streamdetect.events.batch import Batch
from streamdetect.events.column import Column, combine_codes
from streamdetect.events.decoder import Decoder
from streamdetect.events.expression import Expression, Schema
from streamdetect.events.rejection import Rejection
from streamdetect.events.stream import StreamReader, read_file
from streamdetect.events.times import TimeReader

__all__ = [
    "Batch",
    "Column",
    "Decoder",
    "Expression",
    "Rejection",
    "Schema",
    "StreamReader",
    "TimeReader",
    "combine_codes",
    "read_file",
]
