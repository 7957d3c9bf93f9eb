"""The methods, which know only arrays. The names here are what a plug-in needs to add one."""

from streamdetect.arrays import Array
from streamdetect.detectors.contract import (
    ENTITIES,
    LEARN,
    PEEK,
    TRUST,
    Assessment,
    Detector,
    Explanation,
    Guard,
    Inputs,
    Layout,
    Observations,
    Parameters,
)
from streamdetect.detectors.shared.sampled import Model, SampleDetector, SampleParameters
from streamdetect.stateful import stored

__all__ = ["ENTITIES", "LEARN", "PEEK", "TRUST", "Array", "Assessment", "Detector", "Explanation", "Guard", "Inputs"]
__all__ += ["Layout", "Model", "Observations", "Parameters", "SampleDetector", "SampleParameters", "stored"]
