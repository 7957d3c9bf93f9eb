"""Format 1 to 2: what detectors and their calibration have learned."""

from streamdetect.stateful import State


def model(tree: State) -> State:
    """A detector with its calibration."""
    return tree


def entity(tree: State) -> State:
    """What a detector knew of one entity, kept so that an adoption can be undone."""
    return tree
