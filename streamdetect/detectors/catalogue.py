"""Every method by name, built in or from a plug-in. A method is imported only when a config asks for it."""

import importlib
from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec

from streamdetect import plugins
from streamdetect.detectors.contract import Detector, Layout, Parameters
from streamdetect.detectors.shared.sampled import SampleDetector
from streamdetect.detectors.wrappers import AgainstPeers, PerEntity
from streamdetect.errors import ConfigError, suggest
from streamdetect.stateful import schema

METHODS = {
    "baseline": "statistical.baseline:Baseline",
    "zscore": "statistical.rules:ZScore",
    "mad": "statistical.rules:Mad",
    "iqr": "statistical.rules:Iqr",
    "grubbs": "statistical.rules:Grubbs",
    "mahalanobis": "statistical.mahalanobis:Mahalanobis",
    "mixture": "statistical.mixture:Mixture",
    "histogram": "statistical.histogram:Histogram",
    "kde": "statistical.kde:Kde",
    "distance": "proximity.knn:Distance",
    "knn": "proximity.knn:Knn",
    "hilout": "proximity.knn:Hilout",
    "lof": "proximity.lof:Lof",
    "angle": "proximity.angle:Angle",
    "dbscan": "clustering.density:Dbscan",
    "optics": "clustering.density:Optics",
    "denclue": "clustering.denclue:Denclue",
    "cluster": "clustering.cluster:Cluster",
    "projected_cluster": "clustering.projected:ProjectedCluster",
    "isolation_forest": "boundary.isolation_forest:IsolationForest",
    "one_class_svm": "boundary.one_class_svm:OneClassSvm",
    "ocnn": "boundary.ocnn:Ocnn",
    "pca": "reconstruction.pca:Pca",
    "robust_pca": "reconstruction.pca:RobustPca",
    "autoencoder": "reconstruction.autoencoder:Autoencoder",
    "embedding": "embedding.dense:Embedding",
    "exception": "deviation.exception:SequentialException",
    "subspace": "deviation.subspace:Subspace",
    "rare": "categorical.rare:Rare",
    "compression": "categorical.compression:Compression",
    "series": "contextual.series:Series",
    "regression": "contextual.regression:Regression",
    "context_mixture": "contextual.context_mixture:ContextMixture",
    "markov": "contextual.markov:Markov",
    "travel": "contextual.travel:Travel",
    "cube": "contextual.cube:Cube",
    "subsequence": "collective.subsequence:Subsequence",
    "segment": "collective.segment:Segment",
    "beacon": "collective.beacon:Beacon",
    "chi_square": "collective.chi_square:ChiSquare",
    "region": "collective.region:Region",
    "dense_subgraph": "collective.dense_subgraph:DenseSubgraph",
    "subgraph": "collective.subgraph:Subgraph",
    "ensemble": "combined.ensemble:Ensemble",
    "mixed": "combined.mixed:Mixed",
    "semi_supervised": "supervised.semi_supervised:SemiSupervised",
    "supervised": "supervised.boosting:Supervised",
    "devnet": "supervised.devnet:Devnet",
    "river.anomaly.GaussianScorer": "from_river:GaussianScorer",
    "river.anomaly.HalfSpaceTrees": "from_river:HalfSpaceTrees",
    "river.anomaly.LODA": "from_river:Loda",
    "river.anomaly.OneClassSVM": "from_river:RiverOneClassSvm",
    "river.anomaly.StandardAbsoluteDeviation": "from_river:StandardAbsoluteDeviation",
}
# Some methods have other forms, chosen by a parameter: by its value, or with None by its being given at all.
VARIANTS: dict[str, dict[tuple[str, str | None], str]] = {
    "embedding": {
        ("encoder", "convolution"): "embedding.sequence:ConvolutionEmbedding",
        ("encoder", "recurrent"): "embedding.sequence:RecurrentEmbedding",
        ("encoder", "graph"): "embedding.graph:GraphEmbedding",
    },
    "series": {("model", None): "contextual.river_series:RiverSeries"},
}
LEARN_FROM_LABELS = [name for name, place in METHODS.items() if place.startswith("supervised.")]
_UNSUPPORTED = {
    "river.anomaly.LocalOutlierFactor": "it scores too few events a second for a stream. Use lof, the same method",
    "river.anomaly.PredictiveAnomalyDetection": "it needs a model and a target. Use mahalanobis for related fields",
    "river.anomaly.QuantileFilter": "it only wraps a detector. Name that one; `budget` sets the threshold",
    "river.anomaly.ThresholdFilter": "it only wraps a detector. Name that one, and set `statistic_threshold`",
}


def names() -> list[str]:
    """The methods that are built in."""
    return list(METHODS)


def plugin_names() -> list[str]:
    """The methods that installed packages add. None can replace one that is built in."""
    return [name for name in plugins.names("methods") if name not in {*METHODS, "auto"}]


def automatic(layout: Layout) -> str:
    """The method that `auto` stands for."""
    if layout.categories and layout.window:
        return "chi_square"
    if layout.categories:
        return "mixed" if layout.numbers else "rare" if layout.categories == 1 else "compression"
    if not layout.window and layout.numbers > 1:
        return "ensemble"
    # A peer group's values, taken in turn from its members, are no series.
    return "series" if (layout.window or not layout.per_entity) and not layout.against_peers else "baseline"


@cache
def find(method: str) -> type[Detector]:
    """Raise ValueError, saying why, for a method that is unknown or cannot be loaded."""
    if method in METHODS:
        return _built_in(METHODS[method])
    if method in plugin_names():
        return _plugin(method)
    if method in _UNSUPPORTED:
        raise ValueError(f"{method} is not supported: {_UNSUPPORTED[method]}.")
    raise ValueError(f"there is no method {method!r}. {suggest(method, names() + plugin_names())}")


def variant(method: str, params: Mapping[str, Any]) -> type[Detector]:
    """Like `find`, but the form of the method that these parameters choose."""
    for (name, value), place in VARIANTS.get(method, {}).items():
        if name in params and value in (None, params[name]):
            return _built_in(place)
    return find(method)


def _built_in(place: str) -> type[Detector]:
    module, name = place.split(":")
    return getattr(importlib.import_module(f"streamdetect.detectors.{module}"), name)


def _plugin(method: str) -> type[Detector]:
    try:
        kind = plugins.load_class("methods", method, Detector)
    except ConfigError as error:
        raise ValueError(str(error)) from None
    try:
        schema(kind)
    except (TypeError, NameError) as error:
        raise ValueError(f"the plug-in {method!r} declares its state wrongly: {error}.") from None
    return kind


def parameters(method: str, params: Mapping[str, Any]) -> Parameters:
    """Raise ValueError, saying why, for an unknown method or a wrong parameter."""
    kind = variant(method, params).parameters
    known = kind.__struct_fields__
    for name in params:
        if name not in known:
            raise ValueError(f"{method} has no parameter {name!r}. {suggest(name, known) if known else 'It has none.'}")
    try:
        return msgspec.convert(params, kind, strict=False)
    except ValueError as error:
        raise ValueError(f"{method}: {str(error).replace('`$.', '`params.')}") from None


def build(method: str, layout: Layout, params: Mapping[str, Any]) -> Detector:
    """Raise ValueError, saying why, for an unknown method, a wrong parameter or a use that it cannot serve."""
    kind, checked = variant(method, params), parameters(method, params)
    try:
        detector = kind(layout, checked)
    except ValueError as error:
        raise ValueError(f"{method}: {error}") from None
    if isinstance(detector, SampleDetector) and detector.params.per_entity and layout.per_entity:
        detector = PerEntity(detector)
    return AgainstPeers(detector) if layout.against_peers and not kind.takes.own_peers else detector
