"""Write the Grafana dashboards beside this file: `python dashboards/build.py`."""

import json
import re
from pathlib import Path
from typing import Any

Json = dict[str, Any]

SOURCE = {"type": "prometheus", "uid": "${datasource}"}
WIDTH = 24
GOOD_AT_ZERO = {0: "green", 1: "red"}
GOOD_AT_ONE = {0: "red", 1: "green"}


def promql(query: str) -> str:
    """`@name` and `@name{label="x"}` stand for that metric of the chosen monitor."""

    def selector(match: re.Match[str]) -> str:
        return f"streamdetect_{match[1]}{{" + ", ".join(filter(None, ['monitor="$monitor"', match[2]])) + "}"

    return re.sub(r"@(\w+)(?:\{([^}]*)\})?", selector, query)


def rate(metric: str, by: str) -> str:
    return f"sum by ({by}) (rate(@{metric}[$__rate_interval]))"


def added(metric: str, by: str, span: str = "$__range") -> str:
    return f"sum by ({by}) (increase(@{metric}[{span}]))"


def of_members(query: str) -> str:
    """The `process_` metrics do not say which monitor they are of."""
    return f"{query} and on (job, instance) @source_up"


def panel(kind: str, title: str, description: str, queries: dict[str, str], field: Json, options: Json) -> Json:
    instant = kind != "timeseries"
    targets = [
        {"refId": chr(ord("A") + place), "datasource": SOURCE, "expr": promql(query), "legendFormat": legend}
        | {"instant": instant, "range": not instant}
        for place, (legend, query) in enumerate(queries.items())
    ]
    return {
        "type": kind,
        "title": title,
        "description": description,
        "datasource": SOURCE,
        "targets": targets,
        "fieldConfig": {"defaults": field, "overrides": []},
        "options": options,
    }


def coloured(colours: dict[Any, str]) -> Json:
    steps = [{"value": value or None, "color": colour} for value, colour in colours.items()]
    return {"color": {"mode": "thresholds"}, "thresholds": {"mode": "absolute", "steps": steps}}


def stat(title: str, description: str, query: str, colours: dict[Any, str], unit: str = "short", *words: str) -> Json:
    """One number. `words` are shown for 0, 1 and so on. No data is never green: the monitor may have stopped."""
    named = {str(value): {"text": word} for value, word in enumerate(words)}
    missing = {"type": "special", "options": {"match": "null", "result": {"text": "No data", "color": "orange"}}}
    field = {"unit": unit, "decimals": 0, "mappings": [{"type": "value", "options": named}, missing]}
    options = {"reduceOptions": {"calcs": ["lastNotNull"]}, "colorMode": "value", "graphMode": "none"}
    return panel("stat", title, description, {title: query}, field | coloured(colours), options)


def bars(title: str, description: str, queries: dict[str, str], colours: dict[Any, str], **field: Any) -> Json:
    options = {"reduceOptions": {"calcs": ["lastNotNull"]}, "orientation": "horizontal", "displayMode": "basic"}
    field |= {"min": 0, "decimals": 0}
    return panel("bargauge", title, description, queries, field | coloured(colours), options)


def chart(title: str, description: str, queries: dict[str, str], unit: str = "short") -> Json:
    field = {"unit": unit, "min": 0, "color": {"mode": "palette-classic"}, "custom": {"showPoints": "never"}}
    options = {
        "legend": {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []},
        "tooltip": {"mode": "multi", "sort": "desc"},
    }
    return panel("timeseries", title, description, queries, field, options)


def scores() -> Json:
    """A chart for each watch, so that its scores meet only its own threshold."""
    queries = {
        "peak score": 'max(max_over_time(@peak_score{watch=~"$watch"}[$__rate_interval]))',
        "threshold": 'max(@threshold{watch=~"$watch"})',
    }
    about = "6 is one in a million. Settings such as min_change, min_count and for can hold an anomaly back."
    drawn = chart("Scores: $watch", about, queries)
    drawn["fieldConfig"]["defaults"]["custom"]["scaleDistribution"] = {"type": "symlog", "log": 10}
    dashed = [
        {"id": "custom.lineStyle", "value": {"fill": "dash", "dash": [10, 10]}},
        {"id": "color", "value": {"mode": "fixed", "fixedColor": "red"}},
    ]
    drawn["fieldConfig"]["overrides"] = [{"matcher": {"id": "byName", "options": "threshold"}, "properties": dashed}]
    return drawn | {"repeat": "watch", "repeatDirection": "h", "maxPerRow": 3}


def reading() -> Json:
    query = '(sum(@shards{status="held"}) > bool 0) * min(@source_up) or vector(0)'
    about = "Whether a member holds a shard, and the source answers. If not, no incident can open."
    return stat("Monitor", about, query, GOOD_AT_ONE, "short", "Not reading", "Reading")


def own_alerts() -> Json:
    about = "Faults that the monitor has found in its input or its state."
    return stat("Own alerts", about, "sum(@own_alerts_firing)", GOOD_AT_ZERO)


def on_call() -> list[list[Json]]:
    allowed = f"({added('budget_incidents_total', 'watch', '7d')} > 0)"
    opened = added("incidents_opened_total", "watch", "7d")
    normal, real = (added(f'verdicts_total{{verdict="{each}"}}', "watch", "7d") for each in ("normal", "real"))
    spent = {0: "green", 0.8: "orange", 1: "red"}
    return [
        [
            reading(),
            stat("Firing", "Incidents firing now.", "sum(@incidents_firing)", GOOD_AT_ZERO),
            stat("Opened", "Incidents opened in the time shown.", added("incidents_opened_total", ""), {0: "text"}),
            stat(
                "Warming up",
                "Watches too new to open incidents.",
                "sum(max by (watch) (@warming_up))",
                {0: "green", 1: "orange"},
            ),
            own_alerts(),
        ],
        [
            chart(
                "Incidents firing",
                "By watch. The incident page says for which entities, and why.",
                {"{{watch}}": "sum by (watch) (max_over_time(@incidents_firing[$__rate_interval]))"},
            ),
            chart(
                "Anomalies",
                "Observations over the threshold, a minute. One incident can hold many.",
                {"{{watch}}": f"60 * {rate('anomalies_total', 'watch')}"},
            ),
        ],
        [scores()],
        [
            bars(
                "Budget spent in 7 days: marked normal",
                "Verdicts of normal, against the false incidents that the budget allowed. Undoing one is not counted.",
                {"{{watch}}": f"{normal} / {allowed}"},
                spent,
                unit="percentunit",
                max=1,
            ),
            bars(
                "Budget spent in 7 days: at most",
                "If every incident not marked real was false. Real incidents are never rationed.",
                {"{{watch}}": f"clamp_min({opened} - {real}, 0) / {allowed}"},
                spent,
                unit="percentunit",
                max=1,
            ),
        ],
        [
            bars(
                "Novelty: adopted as normal",
                "Entities, or whole watches, whose lasting change became normal in the time shown.",
                {"{{watch}}": added("adoptions_total", "watch")},
                {0: "blue"},
            ),
            bars(
                "Novelty: verdicts",
                "What people said of incidents in the time shown.",
                {"{{verdict}}": added("verdicts_total", "verdict")},
                {0: "blue"},
            ),
        ],
    ]


def health() -> list[list[Json]]:
    unscored = rate('watch_events_total{outcome!~"scored|filtered"}', "watch, outcome")
    lost = added('deliveries_total{outcome=~"refused|dropped"}', "")
    return [
        [
            reading(),
            stat("Members", "Standbys included.", "count(@source_up) or vector(0)", GOOD_AT_ONE),
            stat(
                "Last checkpoint",
                "The age of the oldest shard's latest checkpoint.",
                "time() - min(@checkpoint_timestamp_seconds)",
                {0: "green", 600: "orange", 900: "red"},
                "s",
            ),
            stat(
                "Destinations",
                "Whether each one's last attempt succeeded.",
                "min(@destination_up)",
                GOOD_AT_ONE,
                "short",
                "Failing",
                "Up",
            ),
            stat("Changes lost", "Refused or dropped in the time shown.", lost, GOOD_AT_ZERO),
            own_alerts(),
        ],
        [
            chart("Throughput", "Events read a second.", {"{{instance}}": rate("events_total", "instance")}),
            chart("Lag in events", "Unread in Kafka or Redis.", {"{{instance}}": "@source_lag_events"}),
            chart(
                "Lag in time",
                "How far the slowest shard's event time is behind the clock. Needs `time` in the config.",
                {"behind": "time() - min(@event_timestamp_seconds)"},
                "s",
            ),
        ],
        [
            chart("Rejects", "Unreadable events a second.", {"{{reason}}": rate("events_rejected_total", "reason")}),
            chart(
                "Not scored",
                "Events a second that a watch could not score. For late ones, raise `lateness`.",
                {"{{watch}}: {{outcome}}": unscored},
            ),
            chart(
                "Own alerts by problem",
                "Each is also delivered as an incident.",
                {"{{problem}}": "sum by (problem) (@own_alerts_firing)"},
            ),
        ],
        [
            chart("Entities", "Remembered by each watch.", {"{{watch}}": "sum by (watch) (@entities)"}),
            chart(
                "Evictions",
                "Entities forgotten a second, to stay within `max_entities`.",
                {"{{watch}}": rate("entities_evicted_total", "watch")},
            ),
            chart("Shards", "Held, or waiting for their state.", {"{{instance}}: {{status}}": "@shards"}),
        ],
        [
            chart("Checkpoints", "A minute.", {"{{outcome}}": f"60 * {rate('checkpoints_total', 'outcome')}"}),
            chart(
                "Checkpoint time",
                "For the slowest shard.",
                {"scoring paused": "max(@checkpoint_pause_seconds)", "in all": "max(@checkpoint_duration_seconds)"},
                "s",
            ),
            chart("Checkpoint size", "Of all shards together.", {"size": "sum(@checkpoint_size_bytes)"}, "bytes"),
        ],
        [
            chart(
                "Deliveries",
                "Changes of incidents a minute.",
                {"{{destination}}: {{outcome}}": f"60 * {rate('deliveries_total', 'destination, outcome')}"},
            ),
            chart(
                "Deliveries waiting",
                "Changes not yet delivered.",
                {"{{destination}}": "sum by (destination) (@deliveries_pending)"},
            ),
            chart(
                "Failed attempts",
                "A minute. Each is tried again.",
                {"{{destination}}": f"60 * {rate('delivery_failures_total', 'destination')}"},
            ),
        ],
        [
            chart(
                "Processor",
                "100% is one core.",
                {"{{instance}}": of_members("rate(process_cpu_seconds_total[$__rate_interval])")},
                "percentunit",
            ),
            chart(
                "Memory",
                "Resident. A checkpoint briefly needs as much again as the state.",
                {"{{instance}}": of_members("process_resident_memory_bytes")},
                "bytes",
            ),
        ],
    ]


ENTITY = 'watch="$watch", entity=~"$entity"'


def bands() -> list[list[Json]]:
    """A chart for each entity. `max` joins the series of members that have held it in turn."""
    names = {"high": "expected_high", "low": "expected_low", "expected": "expected", "observed": "observed"}
    queries = {legend: f'max(@{name}{{{ENTITY}, field="$field"}})' for legend, name in names.items()}
    band = chart("$entity: $field", "The band holds about 95% of ordinary values.", queries, "short")
    del band["fieldConfig"]["defaults"]["min"]
    edge = {"custom.lineWidth": 0, "color": {"mode": "fixed", "fixedColor": "blue"}}
    styles = {
        "high": edge | {"custom.fillBelowTo": "low", "custom.fillOpacity": 20},
        "low": edge,
        "expected": edge | {"custom.lineWidth": 1, "custom.lineStyle": {"fill": "dash", "dash": [10, 10]}},
        "observed": {"custom.lineWidth": 2, "color": {"mode": "fixed", "fixedColor": "green"}},
    }
    band["fieldConfig"]["overrides"] = [
        {
            "matcher": {"id": "byName", "options": name},
            "properties": [{"id": key, "value": value} for key, value in style.items()],
        }
        for name, style in styles.items()
    ]
    queries = {
        "{{entity}}": f"max by (entity) (max_over_time(@score{{{ENTITY}}}[$__rate_interval]))",
        "threshold": 'max(@threshold{watch="$watch"})',
    }
    scored = chart("Scores", "6 is one in a million.", queries)
    scored["fieldConfig"]["defaults"]["custom"]["scaleDistribution"] = {"type": "symlog", "log": 10}
    return [[band | {"repeat": "entity", "repeatDirection": "h", "maxPerRow": 2}], [scored]]


def laid_out(rows: list[list[Json]]) -> list[Json]:
    panels: list[Json] = []
    top = 0
    for row in rows:
        height = 4 if row[0]["type"] == "stat" else 8
        for place, each in enumerate(row):
            left, right = WIDTH * place // len(row), WIDTH * (place + 1) // len(row)
            place_on_grid = {"x": left, "y": top, "w": right - left, "h": height}
            panels.append({"id": len(panels) + 1, "gridPos": place_on_grid} | each)
        top += height
    return panels


def choice(label: str, metric: str) -> Json:
    query = f"label_values({promql(metric)}, {label})"
    found = {"type": "query", "datasource": SOURCE, "query": query, "refresh": 2, "sort": 1}
    return {"name": label, "label": label.capitalize()} | found


def annotations(metric: str, label: str) -> list[Json]:
    firing = f"sum by ({label}) (max_over_time({metric}[$__interval])) > 0"
    return [
        {
            "name": "Incidents firing",
            "enable": True,
            "iconColor": "red",
            "datasource": SOURCE,
            "expr": promql(firing),
            "step": "60s",
            "titleFormat": "{{" + label + "}}",
            "tagKeys": label,
        },
        {
            "name": "Incident summaries",  # written by the monitor's `grafana` destination
            "enable": True,
            "iconColor": "orange",
            "datasource": {"type": "grafana", "uid": "-- Grafana --"},
            "target": {"type": "tags", "tags": ["streamdetect", "monitor:$monitor"], "matchAny": False, "limit": 200},
        },
    ]


def dashboard(
    name: str,
    title: str,
    rows: list[list[Json]],
    *variables: Json,
    firing: tuple[str, str] = ("@incidents_firing", "watch"),
) -> Json:
    source = {"name": "datasource", "label": "Data source", "type": "datasource", "query": "prometheus"}
    link = {"title": "", "type": "dashboards", "tags": ["streamdetect"], "icon": "dashboard", "tooltip": ""}
    link |= {"asDropdown": False, "targetBlank": False, "includeVars": True, "keepTime": True}
    return {
        "uid": f"streamdetect-{name}",
        "title": f"streamdetect: {title}",
        "tags": ["streamdetect"],
        "schemaVersion": 41,
        "editable": True,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": "now-6h", "to": "now"},
        "links": [link],
        "templating": {"list": [source, choice("monitor", "streamdetect_source_up"), *variables]},
        "annotations": {"list": annotations(*firing)},
        "panels": laid_out(rows),
    }


def dashboards() -> dict[str, Json]:
    every = {"multi": True, "includeAll": True, "current": {"text": "All", "value": "$__all"}}
    watch = choice("watch", "@peak_score") | every | {"label": "Scores of"}
    exported = (
        choice("watch", "@observed"),
        choice("field", '@observed{watch="$watch"}'),
        choice("entity", '@observed{watch="$watch"}') | every,
    )
    return {
        "bands.json": dashboard("bands", "bands", bands(), *exported, firing=(f"@firing{{{ENTITY}}}", "entity")),
        "on-call.json": dashboard("on-call", "on call", on_call(), watch),
        "health.json": dashboard("health", "health", health()),
    }


if __name__ == "__main__":
    for file, content in dashboards().items():
        Path(__file__).with_name(file).write_text(json.dumps(content, indent=2) + "\n")
