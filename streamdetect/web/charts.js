// Draws each <figure data-chart> with uPlot. The data is a `Chart` of chart.py.
"use strict";
(() => {
  const plots = new Map();  // by figure
  const colour = (name, alpha = "") => getComputedStyle(document.body).getPropertyValue("--" + name).trim() + alpha;
  const digits = (value, options = {}) => value && (Math.abs(value) >= 1e15 || Math.abs(value) < 1e-6)
    ? String(+value.toPrecision(12))
    : value.toLocaleString("en-US", { maximumSignificantDigits: 14, ...options });
  const dated = (zone, time, options) => new Date(Math.min(Math.max(time, -6e10), 2.5e11) * 1000)
    .toLocaleString("en-GB", { timeZone: zone, hourCycle: "h23", ...options });
  const DAY = { day: "numeric", month: "short" }, MINUTE = { hour: "2-digit", minute: "2-digit" };
  const STEPS = Array.from({ length: 60 }, (_, at) => [1, 2, 5].map(factor => +`${factor}e${at - 30}`)).flat();

  function timeLabels(zone, times, step) {
    if (!zone) return times.map(time => Number.isInteger(time) ? digits(time) : "");
    if (step >= 28 * 86400) return times.map(time => dated(zone, time + 43200, { month: "short", year: "numeric" }));
    if (step >= 86400) return times.map(time => dated(zone, time + 7200, DAY));
    const clock = { ...MINUTE, ...(step < 60 && { second: "2-digit" }), ...(step < 1 && { fractionalSecondDigits: 3 }) };
    const days = times.map(time => dated(zone, time, DAY));
    return times.map((time, at) => dated(zone, time, clock) + (days[at] == days[at - 1] ? "" : "\n" + days[at]));
  }

  function valueRange(chart, least, most) {
    if (least == null) return [1, 10];
    if (chart.limit != null && (chart.limit > 0 || !chart.is_log)) [least, most] = [Math.min(least, chart.limit), Math.max(most, chart.limit)];
    if (chart.is_log) return [least / 1.5, most * 1.5];
    const margin = most > least ? Math.max((most - least) * 0.08, Math.abs(most) * 1e-10) : Math.abs(most) / 10 || 1;
    return [least >= 0 && least < most / 3 ? -margin / 2 : least - margin, most + margin];
  }

  function logTicks(least, most) {
    const first = Math.floor(Math.log10(least)), decades = Math.log10(most / least), ticks = [];
    for (let power = first; power <= Math.log10(most); power += Math.ceil(decades / 6))
      for (const factor of decades < 2 ? [1, 2, 5] : [1]) ticks.push(+`${factor}e${power}`);
    return ticks.filter(tick => least <= tick && tick <= most);
  }

  // Behind the points: incidents, labelled anomalies, the ranges that no band can join, a rule's limit and the stream's time.
  function drawBehind(chart, plot) {
    const { ctx, bbox } = plot, unit = uPlot.pxRatio, x = time => plot.valToPos(time, "x", true);
    const shade = (spans, fill, top, height) => {
      ctx.fillStyle = fill;
      ctx.beginPath();
      for (const [first, last] of spans) ctx.rect(x(first) - 2 * unit, top, x(last) - x(first) + 4 * unit, height);
      ctx.fill();
    };
    ctx.save();
    ctx.beginPath();
    ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
    ctx.clip();
    shade(chart.spans, colour("red", "24"), bbox.top, bbox.height);
    shade(chart.labelled, colour("amber"), bbox.top, 5 * unit);
    ctx.fillStyle = colour("green", "55");
    const [, low, high] = plot.data;
    low.forEach((end, at) => {
      if (end == null || low[at - 1] != null || low[at + 1] != null) return;
      const [top, bottom] = [high[at], end].map(value => plot.valToPos(value, "y", true));
      ctx.fillRect(x(chart.time[at]) - 7 * unit, top, 14 * unit, Math.max(bottom - top, 2 * unit));
    });
    if (chart.limit != null) {
      ctx.fillStyle = colour("red");
      for (let left = 0; left < bbox.width; left += 7 * unit) ctx.fillRect(bbox.left + left, plot.valToPos(chart.limit, "y", true), 4 * unit, unit);
    }
    if (chart.now != null) {
      ctx.fillStyle = colour("soft");
      for (let y = 0; y < bbox.height; y += 7 * unit) ctx.fillRect(x(chart.now), bbox.top + y, unit, 4 * unit);
    }
    ctx.restore();
  }

  function showTip(chart, plot, tip) {
    const at = plot.cursor.idx;
    if ((tip.hidden = at == null)) return;
    const time = chart.time[at], [low, high] = [chart.low[at], chart.high[at]];
    const stamp = { weekday: "short", ...DAY, year: "numeric", ...MINUTE, second: "2-digit", timeZoneName: "short" };
    const range = chart.title == "score" ? `threshold ${digits(high ?? 0)}` : `usually ${digits(low ?? 0)} to ${digits(high ?? 0)}`;
    tip.children[0].textContent = digits(chart.value[at]) + (plot.data[4][at] == null ? "" : " · anomalous");
    tip.children[1].textContent = low == null ? "" : range;
    tip.children[2].textContent = chart.zone ? dated(chart.zone, time, stamp) : `event ${digits(time)}`;
    const left = plot.valToPos(time, "x"), width = tip.offsetWidth;
    tip.style.left = Math.max(left > plot.over.clientWidth / 2 ? left - width - 12 : Math.min(left + 12, plot.over.clientWidth - width), -40) + "px";
  }

  // Charts side by side show the same time, so they zoom together.
  function zoom(figure, first, last) {
    const [least, most] = padded(plots.get(figure).chart.extent);
    const width = Math.min(Math.max(last - first, plots.get(figure).chart.zone ? 0.05 : 4), most - least);
    const min = Math.min(Math.max((first + last - width) / 2, least), most - width);
    for (const [other, { plot }] of plots)
      if (other.parentNode == figure.parentNode) plot.setScale("x", { min, max: min + width });
  }

  function padded([first, last]) {
    const margin = (last - first) * 0.03 || 5;
    return [first - margin, last + margin];
  }

  // The mouse selects a span. One finger moves the chart, two zoom it, and a tap reads a point.
  function addGestures(figure, chart, plot) {
    const fingers = new Map(), view = () => [plot.scales.x.min, plot.scales.x.max];
    const offset = event => event.clientX - plot.over.getBoundingClientRect().left;
    plot.over.addEventListener("pointerdown", event => {
      if (event.pointerType != "touch") return;
      event.preventDefault();
      fingers.set(event.pointerId, { left: offset(event), time: plot.posToVal(offset(event), "x") });
      plot.syncRect();
      plot.setCursor({ left: offset(event), top: event.offsetY });
    });
    plot.over.addEventListener("pointermove", event => {
      if (!fingers.has(event.pointerId)) return;
      fingers.get(event.pointerId).left = offset(event);
      const [one, other] = fingers.values(), width = plot.over.clientWidth;
      const scale = other ? (other.time - one.time) / (other.left - one.left) : (view()[1] - view()[0]) / width;
      if (scale > 0 && scale < Infinity) zoom(figure, one.time - one.left * scale, one.time + (width - one.left) * scale);
    });
    for (const kind of ["pointerup", "pointercancel"]) plot.over.addEventListener(kind, event => fingers.delete(event.pointerId));
    plot.over.addEventListener("dblclick", () => zoom(figure, ...padded(chart.view)));
    figure.querySelector(".zoom").addEventListener("click", event => {
      const [first, last] = view(), factor = +event.target.value, middle = (first + last) / 2;
      if (factor) zoom(figure, middle - factor * (last - first) / 2, middle + factor * (last - first) / 2);
    });
  }

  function draw(figure) {
    const chart = JSON.parse(figure.dataset.chart), box = figure.querySelector(".plot"), tip = figure.querySelector(".tip");
    const anomalous = chart.value.map(() => null);
    // A range may reach down to 0, for which a log scale has no place.
    const floor = chart.is_log ? [...chart.value, ...chart.high].reduce((least, each) => each > 0 && each < least ? each : least) / 10 : -Infinity;
    for (const at of chart.anomalous) anomalous[at] = chart.value[at];
    const ends = [chart.low, chart.high].map(end => end.map(value => value == null ? null : Math.max(value, floor)));
    const [min, max] = padded(chart.view), size = () => ({ width: box.clientWidth, height: box.clientHeight });
    const axis = { stroke: () => colour("soft"), grid: { stroke: () => colour("rule"), width: 1 }, ticks: { show: false }, font: "12px system-ui, sans-serif" };
    const edge = { stroke: () => colour("green", "66"), width: 0.75, points: { show: false } };
    const dots = (name, size, show = true) => ({ show, size, width: 0, fill: () => colour(name), stroke: () => colour(name) });
    const plot = new uPlot({
      ...size(),
      padding: [8, 26, 0, 0],
      legend: { show: false },
      tzDate: time => uPlot.tzDate(new Date(time * 1000), chart.zone ?? "UTC"),
      cursor: { y: false, drag: { setScale: false }, bind: { dblclick: () => null }, points: { size: (_, series) => series == 3 ? 9 : 0 } },
      scales: {
        x: { time: !!chart.zone, min, max, range: (_, min, max) => [min, max] },
        y: { distr: chart.is_log ? 3 : 1, range: (_, least, most) => valueRange(chart, least, most) },
      },
      axes: [
        { ...axis, size: chart.zone ? 42 : 26, space: 68, values: (_, times, __, ___, step) => timeLabels(chart.zone, times, step) },
        {
          ...axis,
          incrs: STEPS,
          ...(chart.is_log && { splits: (_, __, least, most) => logTicks(least, most), filter: (_, values) => values }),
          values: (_, values) => values.map(value => value == null ? "" : digits(value, Math.abs(value) >= 1e6 ? { notation: "compact" } : {})),
          size: (_, labels) => 10 + 7.2 * Math.max(6, ...(labels ?? []).map(label => label.length)),
        },
      ],
      series: [
        {}, edge, edge,
        { stroke: () => colour("blue"), width: chart.joined ? 1 : 0, points: chart.joined ? { size: 4, width: 0, space: 8, fill: () => colour("blue") } : dots("blue", chart.time.length > 500 ? 3 : 5.5) },
        { width: 0, stroke: () => colour("red"), points: dots("red", chart.anomalous.length > 100 ? 5 : 8) },
      ],
      bands: [{ series: [2, 1], fill: () => colour("green", "33") }],
      hooks: {
        drawAxes: [plot => drawBehind(chart, plot)],
        setCursor: [plot => showTip(chart, plot, tip)],
        setSelect: [plot => {
          const { left, width } = plot.select;
          plot.setSelect({ width: 0, height: 0 }, false);
          if (width > 3) zoom(figure, plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
        }],
        setScale: [plot => figure.dataset.view = [plot.scales.x.min, plot.scales.x.max]],
      },
    }, [chart.time, ...ends, chart.value, anomalous], box);
    plot.over.append(tip);
    plots.set(figure, { chart, plot });
    addGestures(figure, chart, plot);
    new ResizeObserver(() => box.clientWidth && plot.setSize(size())).observe(box);
  }

  // A report has hundreds of charts, so each waits until its incident is opened.
  function drawVisible() {
    for (const figure of document.querySelectorAll("figure[data-chart]"))
      if (!plots.has(figure) && !figure.closest("details:not([open])")) draw(figure);
  }

  drawVisible();
  document.addEventListener("toggle", drawVisible, true);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plots.forEach(({ plot }) => plot.redraw()));
})();
