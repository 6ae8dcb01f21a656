// A node's beliefs over time, above a strip for each thing that it reports.

import { chart } from "../chart.js";
import { h } from "../dom.js";
import { address, moment, nothing, panel } from "../parts.js";
import { number, percent } from "../words.js";

export const HOURS = [1, 3, 12, 24];
const WINDOWS = { schedule: ["Maintenance", "accent"], alert: ["Weather alert", "storm"] };

const shares = { format: (value) => `${Math.round(100 * value)}%`, top: 1 };
const counts = { format: (value) => (Number.isInteger(value) ? number(value) : ""), least: 2 };
const bars = (label, values, colour) => ({ label, values, colour, shape: "bars" });
const line = (label, values, colour) => ({ label, values, colour, shape: "line", dotted: true });

/** Each is [description, axis, series]. Those with no readings at all are left out. */
function strips({ time, damage, outage, loss, callers, readings }, { readings: latest, pinged }) {
  const { online, unpowered, dbm, mains, battery_minutes } = readings;
  const withoutMains = mains?.map((on) => (on === null ? null : 1 - on));
  // A line goes on between two polls (undefined), but not across steps of which nothing was kept (null).
  const polled = (values) => values?.map((value, i) => value ?? (damage[i] || outage[i] ? undefined : null));
  const usual = (name) => ({
    ...line("Usual", readings[name] && latest[name] && time.map(() => latest[name].usual), "faint"),
    dashed: true,
    dotted: false,
  });
  const optional = [
    [
      "Subscribers online",
      counts,
      [
        bars("Dying gasps", unpowered, "storm"),
        line("Subscribers online", polled(online), "good"),
        { ...usual("online"), format: number },
      ],
    ],
    [
      "Level",
      { format: (value) => value.toFixed(1), around: 1.5 },
      [line("Level in dBm", polled(dbm), "accent"), usual("dbm")],
    ],
    ["Mains", { format: (value) => ["on", "lost"][value] ?? "", top: 1 }, [bars("Mains", withoutMains, "warn")]],
    ["Battery", { ...counts, format: number, least: 10 }, [line("Battery minutes", polled(battery_minutes), "warn")]],
  ];
  const heard = ({ values }) => values?.some(Number.isFinite);
  return [
    ...(pinged ? [["Packets lost", shares, [bars("Packets lost", loss, "loss")]]] : []),
    ...optional
      .map(([name, axis, series]) => [name, axis, series.filter(heard)])
      .filter(([, , series]) => series.length),
    [
      "New callers",
      counts,
      [
        bars(
          "New callers",
          callers.map((n) => n || null),
          "faint",
        ),
      ],
    ],
  ];
}

function shaded({ time, damage, windows, trucks }) {
  const known = damage.findIndex((value) => value !== null);
  return [
    ...(known === 0
      ? []
      : [{ label: "No record", colour: "faint", start: time[0], end: time.at(known), opacity: 0.25 }]),
    ...windows.map(({ kind, start, end }) => ({ label: WINDOWS[kind][0], colour: WINDOWS[kind][1], start, end })),
    ...trucks.map(([start, end]) => ({ label: "Dispatch open", colour: "bad", start, end })),
  ];
}

export function plots(route, about, history, hours) {
  const choice = (span) =>
    h(
      "a",
      { href: address("node", { ...route.query, hours: span }), "aria-current": span === hours && "true" },
      `${span} h`,
    );
  const ranges = h("nav.segments", { "aria-label": "Time range" }, HOURS.map(choice));
  if (!history.time.length) return panel("Beliefs over time", ranges, nothing("No events yet."));
  const spans = shaded(history);
  const common = { time: history.time, sync: "node", spans: spans.map((span) => ({ ...span, label: null })) };
  const gap = spans.find((span) => span.label === "No record");
  return panel(
    "Beliefs over time",
    ranges,
    chart("Chances of damage and outage, and the threshold", {
      ...common,
      spans,
      axis: shares,
      series: [
        { label: "Outage", values: history.outage, colour: "accent", shape: "line", format: percent },
        { label: "Damage", values: history.damage, colour: "bad", shape: "area", format: percent },
        { label: "Threshold", values: history.threshold, colour: "text", shape: "line", dashed: true },
      ],
    }),
    h(
      "div.strips",
      strips(history, about).map(([name, axis, series]) => chart(name, { ...common, axis, series })),
    ),
    h(
      "p.hint",
      gap && ["There is no record before ", moment(1000 * gap.end), ". "],
      `Readings are kept only while something is going on${history.readings.online ? ", and otherwise the count is drawn at its usual" : ""}.`,
      about.pinged && ` This node usually loses ${(100 * about.usual_loss).toFixed(1)}%.`,
    ),
  );
}
