"""Format 1 to 2: the monitor and its watches."""

from streamdetect.state.migrations import detectors_1
from streamdetect.stateful import State


def monitor(tree: State) -> State:
    for watch in tree["watches"].values():
        watch["scorer"] = detectors_1.model(watch["scorer"])
        watch["examples"] = watch["examples"] and detectors_1.examples(watch["examples"])
    return tree
