// <time-chart>: series over time, drawn by uPlot in the colours of the page.

import { h } from "./dom.js";
import { clock, daemon, when } from "./words.js";

const FILLS = { bars: 0.85, area: 0.14 };
const LANE_HEIGHT = 18;
const LEGEND_HEIGHT = 20;
const TICKS = [1, 2, 5, 10, 15, 30, 60, 120, 180, 240, 360, 720].map((minutes) => 60 * minutes);

/**
 * spec.time     Unix seconds
 * spec.series   [{label, values, colour, shape: "line" | "area" | "bars", dashed, dotted, thinnest, format}]
 * spec.spans    [{label, start, end, colour, opacity}], shaded behind the series
 * spec.range    [low, high], values between which are shaded
 * spec.axis     {format, top, least, around}: from 0 to `top`, or to the values and at least `least`; or `around` them
 * spec.sync     charts with the same name share a cursor
 */
export function chart(description, spec) {
  const key = [description, ...spec.series.map((series) => series.label)].join();
  const element = h("time-chart", { role: "group", "aria-label": description, "data-key": key });
  return Object.assign(element, { spec });
}

class TimeChart extends HTMLElement {
  #plot;
  #sizes = new ResizeObserver(() => this.#plot?.setSize(this.#size()));

  connectedCallback() {
    this.draw();
    this.#sizes.observe(this);
  }

  disconnectedCallback() {
    this.#sizes.disconnect();
    this.#plot.destroy();
    this.#plot = undefined;
  }

  adopt(other) {
    const lanes = this.#lanes().length;
    this.spec = other.spec;
    if (lanes === this.#lanes().length) this.#plot.setData(this.#data());
    else this.draw();
  }

  draw() {
    this.#plot?.destroy();
    const { series, axis, range, sync } = this.spec;
    const style = getComputedStyle(this);
    const axes = { stroke: this.#colour("faint"), font: `12px ${style.fontFamily}`, ticks: { show: false } };
    const unseen = { width: 0, points: { show: false }, class: "unlisted" };
    const options = {
      ...this.#size(),
      padding: [() => 10 + LANE_HEIGHT * this.#lanes().length, 16, 0, 0],
      tzDate: (seconds) => uPlot.tzDate(new Date(1000 * seconds), daemon.zone),
      cursor: { y: false, drag: { x: false }, points: { show: false }, sync: sync && { key: sync } },
      scales: {
        x: { range: (_, first, last) => [first - (this.spec.time[1] - first) / 2, last] },
        y: {
          range: (_, fewest, most) =>
            axis.around
              ? [fewest - axis.around, most + axis.around]
              : [0, axis.top ?? Math.max(axis.least, 1.1 * most)],
        },
      },
      axes: [
        {
          ...axes,
          grid: { show: false },
          size: 26,
          space: 64,
          incrs: TICKS,
          values: (_, ticks) => ticks.map((t) => clock(1000 * t)),
        },
        {
          ...axes,
          grid: { stroke: this.#colour("line"), width: 1 },
          size: 54,
          space: 32,
          values: (_, ticks) => ticks.map(axis.format),
        },
      ],
      series: [
        { label: "", class: "moment", value: (_, seconds) => (seconds === null ? "" : when(1000 * seconds)) },
        ...series.map((each) => this.#series(each)),
        ...(range ? [unseen, unseen] : []),
      ],
      bands: range ? [{ series: [series.length + 2, series.length + 1], fill: this.#colour("accent", 0.16) }] : [],
      hooks: { drawClear: [(plot) => this.#shade(plot)] },
    };
    this.#plot = new uPlot(options, this.#data(), this);
  }

  #series({ label, colour, shape, dashed, dotted, thinnest = 1.5, format = this.spec.axis.format }) {
    return {
      label,
      class: dashed ? "dashed" : shape,
      stroke: this.#colour(colour),
      fill: shape in FILLS ? this.#colour(colour, FILLS[shape]) : undefined,
      width: shape === "bars" ? 0 : shape === "area" ? 2.5 : 1.5,
      dash: dashed ? [6 * devicePixelRatio, 4 * devicePixelRatio] : undefined,
      points: { show: Boolean(dotted), size: 3, fill: this.#colour(colour) },
      value: (_, value) => (value === null || value === undefined ? "" : format(value)),
      ...(shape === "bars" && { paths: uPlot.paths.bars({ size: [0.8, 24, thinnest] }) }),
    };
  }

  #spansInView() {
    const { spans = [], time } = this.spec;
    return spans.filter(({ start, end }) => start < time.at(-1) && (end ?? Infinity) > time[0]);
  }

  /** Each label has a lane above the plot, where no line crosses it. */
  #lanes() {
    return [...new Set(this.#spansInView().map((span) => span.label))].filter(Boolean);
  }

  #shade(plot) {
    const { ctx, bbox } = plot;
    const place = (time) => Math.min(bbox.left + bbox.width, Math.max(bbox.left, plot.valToPos(time, "x", true)));
    const [lanes, lane, gap] = [this.#lanes(), LANE_HEIGHT * devicePixelRatio, 4 * devicePixelRatio];
    const named = new Set();
    ctx.save();
    ctx.font = `600 ${11 * devicePixelRatio}px ${getComputedStyle(this).fontFamily}`;
    [ctx.textAlign, ctx.textBaseline] = ["left", "middle"];
    for (const { label, start, end, colour, opacity = 0.08 } of this.#spansInView()) {
      const [left, right] = [place(start), place(end ?? this.spec.time.at(-1))];
      ctx.fillStyle = this.#colour(colour, opacity);
      ctx.fillRect(left, bbox.top, right - left, bbox.height);
      if (!label) continue;
      const [top, width] = [bbox.top - (1 + lanes.indexOf(label)) * lane, ctx.measureText(label).width + 2 * gap];
      ctx.fillStyle = this.#colour(colour, 0.2);
      ctx.fillRect(left, top, right - left, lane - gap / 2);
      const inside = right - left >= width || left - width < bbox.left;
      ctx.fillStyle = this.#colour(colour);
      if (!named.has(label)) ctx.fillText(label, (inside ? left : left - width) + gap, top + lane / 2 - gap / 4);
      named.add(label);
    }
    ctx.restore();
  }

  #data() {
    return [this.spec.time, ...this.spec.series.map((each) => each.values), ...(this.spec.range ?? [])];
  }

  #size() {
    return { width: this.clientWidth, height: this.clientHeight - LEGEND_HEIGHT };
  }

  // A canvas knows nothing of themes, so the page resolves the colour.
  #colour(name, opacity = 1) {
    this.style.outlineColor = `var(--${name})`;
    return getComputedStyle(this).outlineColor.replace(")", `, ${opacity})`);
  }
}

customElements.define("time-chart", TimeChart);

export function redrawCharts() {
  for (const each of document.querySelectorAll("time-chart")) each.draw();
}
