// The calls that came, and those to come, against what the roster can take.

import { chart } from "../chart.js";
import { h } from "../dom.js";
import { figure, nothing, panel } from "../parts.js";
import { clock, count, number, percent, when } from "../words.js";
import { card } from "./decisions.js";

const HALF_HOUR = 1800;
const HALF_HOURS_BACK = 8;

const seconds = (period) => Date.parse(period.start) / 1000;

export function agentFigure({ calls, staffing }) {
  if (!calls) return figure("Agents needed", "–", "no forecast yet");
  const { roster, agents } = calls.next;
  const basis = staffing
    ? `as decided at ${when(staffing.reason_time)}`
    : `for ${count(calls.next.expected_calls, "call")} in 30 min`;
  const note = roster === null ? basis : `${basis}; ${number(roster)} on the roster`;
  return figure("Agents needed", number(agents), note, staffing ? "warn" : "");
}

function plot({ recent, next, hours }) {
  const past = recent.slice(-HALF_HOURS_BACK);
  const middle = (period) => seconds(period) + 30 * period.minutes;
  const ahead = [next, ...hours.filter((hour) => middle(hour) > middle(next) + HALF_HOUR / 2)];
  const halfHourly = (name) => (period) => period[name] && (period[name] * 30) / period.minutes;
  const forecast = (name) => [...past.map(() => null), ...ahead.map(halfHourly(name))];
  const limit = next.roster === null ? "A surge begins at" : "Roster can take";
  return chart("Calls in each half hour: received and forecast", {
    time: [...past.map((half) => Math.min(seconds(half) + HALF_HOUR / 2, middle(next) - 60)), ...ahead.map(middle)],
    series: [
      {
        label: "Received",
        values: [...past.map((half) => half.calls), ...ahead.map(() => null)],
        colour: "faint",
        shape: "bars",
        thinnest: 12, // the running half hour can be close to the first forecast
      },
      { label: "Forecast", values: forecast("expected_calls"), colour: "accent", shape: "line" },
      { label: limit, values: forecast("limit"), colour: "warn", shape: "line", dashed: true },
    ],
    range: [forecast("low"), forecast("high")],
    axis: { format: number, least: 10 },
  });
}

function shift(hours, staffing) {
  const hour = ({ start, agents, roster, short }) =>
    h(
      "li",
      { class: short ? "short" : "" },
      h("time", clock(start)),
      h("span", h("b", short && "▲", number(agents)), roster !== null && h("small", `/${number(roster)}`)),
    );
  const heading = `Agents needed${hours.some(({ roster }) => roster !== null) ? " / on the roster" : ""}`;
  const basis = staffing && `, as decided at ${when(staffing.reason_time)}`;
  return [h("p.hint", heading, basis), h("ol.shift", { "aria-label": heading }, hours.map(hour))];
}

export function callPanel({ calls, staffing }) {
  if (!calls) return panel("Calls", null, nothing("The forecast begins with the first event."));
  const risk = `${percent(calls.next.probability)} chance of ${calls.next.roster === null ? "a surge" : "more than the roster can take"}`;
  const caveats = [
    calls.cause && !staffing && `More calls than usual are expected: ${calls.cause}.`,
    calls.feed_silent && !staffing && "No calls are arriving, so the forecast rests on the model alone.",
    calls.missing_shards.length > 0 && `No forecast from ${calls.missing_shards.join(", ")}.`,
    !calls.decides && "This is one shard's share. The first shard adds them up.",
  ];
  return panel(
    "Calls per half hour",
    h("span", risk),
    staffing && card(staffing),
    plot(calls),
    shift(calls.hours, staffing),
    caveats.filter(Boolean).map((caveat) => h("p.hint", caveat)),
  );
}
