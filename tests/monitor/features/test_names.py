import numpy as np

from streamdetect import Monitor
from streamdetect.monitor.features.names import CategoryNames

DECODER = Monitor.from_config({"watches": {"w": {"categories": ["a", "b"]}}}).decoder


def events(texts):
    batch = DECODER.columns({"a": list(texts[:, 0]), "b": list(texts[:, 1])})
    codes = np.stack([batch.column(field).codes for field in "ab"], axis=1)
    return batch, codes, np.zeros(len(texts), np.int32)


def test_names_are_bounded_and_the_same_however_the_stream_is_cut():
    texts = np.random.default_rng(0).integers(0, 60, (300, 2)).astype(str).astype(object)
    everything, whole, stepwise = events(texts), CategoryNames(["a", "b"], 10), CategoryNames(["a", "b"], 10)
    codes = np.unique(everything[1]).tolist()
    whole.add(*everything)
    for step in range(300):
        stepwise.add(*events(texts[step : step + 1]))
        assert [stepwise.text(code, 0) for code in codes] == [whole.text(code, step) for code in codes]
        latest = slice(max(step - 4, 0), step + 1)
        assert [whole.text(code, step) for code in everything[1][latest].ravel().tolist()] == [*texts[latest].flat]
        stepwise.restore(stepwise.state())
    assert sum(map(len, whole.state().values())) <= 22
