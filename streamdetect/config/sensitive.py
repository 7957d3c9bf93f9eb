"""The `sensitive` setting, and what follows from it for the rest of a config."""

from collections.abc import Mapping

from streamdetect.config.measures import parse_name
from streamdetect.config.reading import Node, read
from streamdetect.config.watches import WatchConfig
from streamdetect.errors import nearest
from streamdetect.events import Schema
from streamdetect.events.masking import Masking, Masks

TYPO_SIMILARITY = 0.75  # as that of crad and card


def read_masks(node: Node) -> Masks:
    children = node.mapping("{card: last4, email: hash}")
    return Masks({parse_name(name): read(child, Masking) for name, child in children.items()})


def complete_masks(
    declared: Masks, secret: str | None, schema: Schema, watches: Mapping[str, WatchConfig], node: Node
) -> Masks:
    """Also mask each derived field that may hold a sensitive value whole. `node` is the whole config."""
    if not declared:
        return declared
    masks = Masks(declared.fields, secret)
    for name, expression in schema.derive.items():
        if kinds := {kind for field in expression.exposed if (kind := masks.kind_of(field))}:
            masks.fields.setdefault(name, min(kinds))

    fields = [*schema.fields, *schema.derive]
    for name, kind in declared.fields.items():
        is_read = any(map(Masks({name: kind}).kind_of, fields))
        meant = nearest(name, [field for field in fields if not masks.kind_of(field)], TYPO_SIMILARITY)
        if meant and not is_read:
            raise node["sensitive"].error(
                f"nothing reads {name!r}, while {meant!r} is read and not masked. Correct the name, or remove it."
            )
    for field in filter(masks.kind_of, schema.event_time.fields if schema.event_time else ()):
        raise node["time"].error(f"{field!r} is sensitive, but every incident shows its time. Use another field.")
    for name, watch in watches.items():
        for measure in (each for each in watch.inputs if each.aggregate != "distinct" and not each.computed):
            if measure.field and masks.kind_of(measure.field):
                raise node["watches"][name].error(
                    f"{measure.field!r} is sensitive, and an incident shows the numbers that it scored. "
                    "Use it in `by`, `categories` or distinct(), or remove it from `sensitive`."
                )
    return masks
