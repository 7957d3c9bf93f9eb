"""Puts evidence into a sentence for someone just woken."""

import math
from datetime import tzinfo

from streamdetect.config import Measure, WatchConfig, format_duration
from streamdetect.config.measures import FirstSeen, Formula, LabelTally, is_comparison
from streamdetect.detectors.contract import Explanation
from streamdetect.monitor.incidents.incident import Area, Evidence, FieldEvidence, shown_in_words
from streamdetect.text import local, printable, readable, value_and_range

_MOST_MEMBERS = 8
_MOST_SHOWN = 160  # characters
_SPANS = {3600.0: "hour", 86_400.0: "day", 604_800.0: "week"}
_AGGREGATES = {
    "sum": "total {}",
    "mean": "average {}",
    "max": "highest {}",
    "min": "lowest {}",
    "p50": "median {}",
    "p95": "p95 of {}",
    "p99": "p99 of {}",
    "cv": "variation in {}",
}


def summary(entity: dict[str, str], reason: str, evidence: Evidence, named: list[str]) -> str:
    """The entity, the reason, and the `show` fields that are neither in the entity nor `named` by the reason."""
    extra = ""
    if evidence.shown:
        said = [*entity, *named]
        for phrase in shown_in_words([each for each in evidence.shown if each.field not in said], 2):
            extra += f"; {phrase}" if len(extra) + len(phrase) <= _MOST_SHOWN else ""
    who = ", ".join(map(" ".join, entity.items()))
    is_named = not who or reason.startswith(f"{who} had ")
    return printable(reason + extra if is_named else f"{who}: {reason}{extra}")


class Wording:
    """The clauses of one watch's reasons."""

    def __init__(self, watch: WatchConfig, labels_are: str, zone: tzinfo | None) -> None:
        """`labels_are` is what to call anomalous labels. There is no `zone` if events have no time."""
        self._watch, self._labels_are, self._zone = watch, labels_are, zone
        self._measures = {name: Measure(name, None, "value", name) for name in watch.categories}
        self._measures |= {measure.text: measure for measure in watch.fields}
        self._window = format_duration(watch.window) if watch.window else ""
        self.during = self._window and f" in {self._window}"

    def finding(self, evidence: Evidence, explanation: Explanation, said: dict[str, str]) -> str:
        """Such as "amount was 4,900 (usually 12 to 85)". `said` has ready clauses for some fields."""
        finding, remark = explanation.finding_text(), explanation.remark
        members = _listed(evidence.members) if evidence.members else ""
        sentence = self._filled(finding, members) if finding else ""
        sentence = sentence or self._departures(evidence.fields, explanation, said)
        if remark:
            sentence += ", " + self._filled(remark, members)
        if evidence.place:
            sentence += _where(evidence.place)
        if explanation.span:
            sentence += self._when(*explanation.span)
        if members and "{members}" not in finding + remark:
            sentence += f": {members}"
        return sentence

    def labels(self, tally: LabelTally, value: str, count: float, *, is_undercounted: bool) -> str:
        """Such as "terminal 4711 had 3 chargebacks in the last week"."""
        span = _SPANS.get(tally.span, format_duration(tally.span)) if self._zone else f"{tally.span:,.0f} events"
        what = self._labels_are.removesuffix("s" if count == 1 else "")
        return f"{tally.field} {value} had {'at least ' * is_undercounted}{count:,.0f} {what} in the last {span}"

    def _filled(self, template: str, members: str) -> str:
        return template.format(*self._watch.names, members=members, window=self._window)

    def _when(self, first: float, last: float) -> str:
        if not self._zone:
            return f", from event {int(first) + 1:,} to {int(last) + 1:,}"
        start, end = local(first, self._zone), local(last, self._zone)
        day = "" if end.date() == start.date() else f"{end:%Y-%m-%d} "
        zone = "" if end.tzname() == start.tzname() else f" {start:%Z}"  # the clocks changed in between
        return f", from {start:%Y-%m-%d %H:%M:%S}{zone} to {day}{end:%H:%M:%S %Z}"

    def _departures(self, fields: list[FieldEvidence], explanation: Explanation, said: dict[str, str]) -> str:
        means = [] if explanation.recent is None else explanation.recent.tolist()
        recent = dict(zip(self._watch.names, means, strict=False))
        peers, clauses, all_usual = explanation.against_peers and bool(self._watch.by), [], not explanation.remark
        for field in [field for field in fields[:3] if field.is_driving] or fields[:1]:
            measure, mean = self._measures[field.field], recent.get(field.field, math.nan)
            all_usual &= field.field not in said and math.isnan(mean) and _within_range(field)
            if field.field in said:
                clauses.append(said[field.field])
            elif math.isnan(mean):
                clauses.append(_clause(measure, field, "" if clauses else self.during, peers=peers))
            else:
                clauses.append(_running_clause(measure, field, mean, self.during))
        sentence = " and ".join(dict.fromkeys(clauses))
        if all_usual:
            sentence += ", an unusual combination" if len(self._watch.fields) > 1 else ", unusual at this point"
        return sentence


def _listed(members: list[str]) -> str:
    if len(members) > _MOST_MEMBERS:
        members = [*members[: _MOST_MEMBERS - 1], f"{len(members) - _MOST_MEMBERS + 1} more"]
    return " and ".join(filter(None, [", ".join(members[:-1]), *members[-1:]]))


def _where(place: Area) -> str:
    near = f"within {readable(place.radius_km, place.radius_km)} km of" if place.radius_km else "at"
    return f", {near} {place.latitude:.4f}, {place.longitude:.4f}"


def _clause(measure: Measure, field: FieldEvidence, during: str, *, peers: bool) -> str:
    if not isinstance(field.observed, float):
        return f"{_name(measure)} was {field.observed or 'missing'}"
    if field.low is None or field.high is None:
        return stated(measure, readable(field.observed, min(abs(field.observed), 0.1))) + during
    whole = measure.aggregate in ("count", "distinct")
    observed, usual = value_and_range(field.observed, field.low, field.high, whole=whole)
    return stated(measure, observed) + during + (f" ({usual} for its peers)" if peers else f" (usually {usual})")


def stated(measure: Measure, observed: str) -> str:
    plural = "" if observed == "1" else "s"
    if measure.aggregate == "count":
        return f"{observed} event{plural}"
    if measure.aggregate == "sum" and isinstance(measure.computed, Formula) and is_comparison(str(measure.field)):
        return f"{observed} event{plural} with {str(measure.field).replace('gap()', 'gap')}"
    if measure.aggregate == "distinct":
        return f"{observed} different {_name(measure)} value{plural}"
    return f"{_name(measure)} was {observed}"


def _running_clause(measure: Measure, field: FieldEvidence, recent: float, during: str) -> str:
    """For a running mean that was unusual. The usual range is that of single values, so it is left out."""
    expected = field.expected or 0.0
    level, usual = (readable(number, abs(recent - expected)) for number in (recent, expected))
    name = {"count": "the number of events", "distinct": f"the number of different {_name(measure)} values"}
    return (
        f"{name.get(measure.aggregate or '', _name(measure))}{during} has lately been about {level} (usually {usual})"
    )


def _name(measure: Measure) -> str:
    if isinstance(measure.computed, Formula | FirstSeen) and measure.aggregate != "distinct":
        return measure.text
    name = {"gap": "seconds between events", "counter_rate": f"{measure.field} per second"}.get(measure.reading)
    return _AGGREGATES.get(measure.aggregate or "", "{}").format(name or measure.field)


def _within_range(field: FieldEvidence) -> bool:
    if not isinstance(field.observed, float) or field.low is None or field.high is None:
        return False
    return field.low <= field.observed <= field.high
