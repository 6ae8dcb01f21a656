// The calls that came, and those to come, against what the roster can take.

import { chart } from "../chart.js";
import { h } from "../dom.js";
import { figure, nothing, panel } from "../parts.js";
import { clock, count, number, percent } from "../words.js";

const HALF_HOUR = 1800;
const HALF_HOURS_BACK = 8;
const HOURS_AHEAD = 6;

const seconds = (period) => Date.parse(period.start) / 1000;
const short = (period) => (period.roster === null ? period.probability > 0.5 : period.agents > period.roster);

export function callFigure({ calls, open }) {
  if (!calls) return figure("Calls, next 30 min", "–", "no forecast yet");
  const { expected_calls, agents, roster } = calls.next;
  const staff = `${count(agents, "agent")} needed${roster === null ? "" : `, ${number(roster)} on the roster`}`;
  return figure("Calls, next 30 min", number(expected_calls), staff, open.staffing ? "warn" : "");
}

function plot({ recent, next }, hours) {
  const past = recent.slice(-HALF_HOURS_BACK);
  const middle = (period) => seconds(period) + 30 * period.minutes;
  const ahead = [next, ...hours.filter((hour) => middle(hour) > middle(next) + HALF_HOUR / 2)];
  const forecast = (pick) => [...past.map(() => null), ...ahead.map((period) => (pick(period) * 30) / period.minutes)];
  const limit = next.roster === null ? "A surge begins at" : "Roster can take";
  return chart("Calls in each half hour: received and forecast", {
    time: [...past.map((half) => Math.min(seconds(half) + HALF_HOUR / 2, middle(next) - 60)), ...ahead.map(middle)],
    series: [
      {
        label: "Received",
        values: [...past.map((half) => half.calls), ...ahead.map(() => null)],
        colour: "faint",
        shape: "bars",
      },
      { label: "Forecast", values: forecast((period) => period.expected_calls), colour: "accent", shape: "line" },
      { label: limit, values: forecast((period) => period.limit), colour: "warn", shape: "line", dashed: true },
    ],
    range: [forecast((period) => period.low), forecast((period) => period.high)],
    axis: { format: number, least: 10 },
  });
}

function roster(hours) {
  const line = (heading, cell) => h("tr", h("th", { scope: "row" }, heading), hours.map(cell));
  return h(
    "table.roster",
    h(
      "thead",
      line("From", (hour) => h("th", { scope: "col" }, clock(hour.start))),
    ),
    h(
      "tbody",
      line("Agents needed", (hour) =>
        h("td", { class: short(hour) ? "short" : "" }, short(hour) && "▲", number(hour.agents)),
      ),
      hours[0].roster !== null && line("On the roster", (hour) => h("td", number(hour.roster))),
    ),
  );
}

export function callPanel({ calls }) {
  if (!calls) return panel("Calls", null, nothing("The forecast begins with the first event."));
  const hours = calls.hours.slice(0, HOURS_AHEAD);
  const risk = `${percent(calls.next.probability)} chance of ${calls.next.roster === null ? "a surge" : "more than the roster can take"}`;
  const caveats = [
    calls.cause && `More calls than usual are expected: ${calls.cause}.`,
    calls.feed_silent && "No calls are arriving, so the forecast rests on the model alone.",
    calls.missing_shards.length > 0 && `No forecast from ${calls.missing_shards.join(", ")}.`,
    !calls.decides && "This is one shard's share. The first shard adds them up.",
  ];
  return panel(
    "Calls per half hour",
    h("span", risk),
    plot(calls, hours),
    hours.length > 0 && roster(hours),
    caveats.filter(Boolean).map((caveat) => h("p.hint", caveat)),
  );
}
