// One node: whether a truck was sent, why or why not, and how the belief came to be.

import { chart } from "../chart.js";
import { h } from "../dom.js";
import {
  address,
  button,
  chip,
  chips,
  figure,
  gauge,
  icon,
  more,
  nodeLink,
  nothing,
  panel,
  table,
  trail,
} from "../parts.js";
import { age, count, number, percent, sentence, when } from "../words.js";
import { KINDS, decisionActions } from "./incidents.js";
import { nodeTable } from "./network.js";

const HOURS = [1, 3, 12, 24];
const CHILDREN_SHOWN = 8;
const NO_EFFECT_WITHIN = 1.15; // as a factor on the odds
const FULL_BAR = Math.log(1000);
const WINDOWS = { schedule: ["Maintenance", "accent"], alert: ["Weather alert", "storm"] };

const share = (value) => `${Math.round(100 * value)}%`;

function heading(about) {
  const { node, subscribers, below, plant, details, muted_by } = about;
  const facts = [count(subscribers, "subscriber"), below && `${count(below, "node")} below`, plant];
  facts.push(...Object.entries(details).map(([name, value]) => `${name}: ${value}`));
  return h(
    "header.title",
    h("div", h("h1", node), chips(about), h("p", facts.filter(Boolean).join(" · "))),
    h(
      "div.actions",
      !about.dispatch && button("outcome", "Report an outcome…", { node }),
      button("maintenance", "Maintenance…", { node }),
      muted_by !== node && button("mute", "Mute…", { node }),
      muted_by && button("unmute", muted_by === node ? "Unmute" : `Unmute ${muted_by}`, { node: muted_by }),
    ),
  );
}

function verdict({ dispatch, verdict, muted_until }) {
  const why = verdict.slice(verdict.indexOf(":") + 2);
  return h(
    "section.verdict",
    { class: dispatch ? "sent" : "", "aria-label": "Verdict" },
    icon(dispatch ? "truck" : "info"),
    h(
      "div",
      h("h2", dispatch ? "Why a truck was sent" : "Why no truck has been sent"),
      h("p", dispatch ? why : sentence(why)),
      dispatch &&
        h(
          "small",
          `The chance of damage was then ${percent(dispatch.probability)}, against a threshold of ${percent(dispatch.threshold)}.`,
        ),
      muted_until && h("small", `Muted until ${when(muted_until)}.`),
    ),
    dispatch && decisionActions(dispatch),
  );
}

function figures(about) {
  const due = about.damage_probability >= about.threshold;
  return h(
    "div.figures",
    figure(
      "Chance of damage",
      percent(about.damage_probability),
      due ? "above the threshold" : "below the threshold",
      due ? "bad" : "",
    ),
    figure(
      "Threshold",
      percent(about.threshold),
      about.threshold_is_fixed ? "fixed in the settings" : "above it, waiting costs more than a truck",
    ),
    figure("Chance of an outage", percent(about.outage_probability), "passing, or from above"),
    figure(
      "Chance of a call",
      percent(about.call_probability),
      `in 30 min; ${about.expected_calls.toFixed(about.expected_calls < 1 ? 2 : 1)} expected`,
    ),
  );
}

function plots(route, about, history, hours) {
  const choice = (span) =>
    h(
      "a",
      { href: address("node", { ...route.query, hours: span }), "aria-current": span === hours && "true" },
      `${span} h`,
    );
  const ranges = h("nav.segments", { "aria-label": "Time range" }, HOURS.map(choice));
  if (!history.time.length) return panel("Beliefs over time", ranges, nothing("No events yet."));
  const spans = [
    ...history.windows.map(({ kind, start, end }) => ({
      label: WINDOWS[kind][0],
      colour: WINDOWS[kind][1],
      start,
      end,
    })),
    ...history.trucks.map(([start, end]) => ({ label: "Dispatch open", colour: "bad", start, end })),
  ];
  const common = { time: history.time, sync: "node", spans: spans.map((span) => ({ ...span, label: null })) };
  const shares = { format: share, top: 1 };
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
      chart("Packets lost", {
        ...common,
        axis: shares,
        series: [{ label: "Packets lost", values: history.loss, colour: "loss", shape: "bars" }],
      }),
      chart("New callers", {
        ...common,
        axis: { format: (value) => (Number.isInteger(value) ? number(value) : ""), least: 2 },
        series: [
          { label: "New callers", values: history.callers.map((n) => n || null), colour: "faint", shape: "bars" },
        ],
      }),
    ),
    h(
      "p.hint",
      `Loss is kept only while something is going on. This node usually loses ${(100 * about.usual_loss).toFixed(1)}%.`,
    ),
  );
}

function causePanel({ causes, since }) {
  const words = (cause) => (cause.node ? ["Trouble at ", nodeLink(cause.node)] : sentence(cause.words));
  const line = (cause) =>
    h("li", { "data-key": cause.node ?? cause.kind }, h("span", words(cause)), gauge(cause.probability));
  return panel(
    "Most probable cause",
    since && h("span", `since ${when(since)} · ${age(since)}`),
    h("ol.causes", causes.slice(0, 4).map(line)),
  );
}

function evidencePanel({ influences, damage_probability }) {
  const strength = ({ odds_factor }) => Math.max(odds_factor, 1 / odds_factor);
  const negligible = (each) => Math.max(damage_probability, each.damage_probability_without) < 0.005;
  const idle = influences.filter((each) => strength(each) < NO_EFFECT_WITHIN || negligible(each));
  const moving = influences.filter((each) => !idle.includes(each));
  const times = (factor) => (factor >= 1000 ? "1,000+" : factor >= 10 ? number(factor) : factor.toFixed(1));
  const push = (each) => {
    const raises = each.odds_factor > 1;
    const bar = h("i", { style: `width:${50 * Math.min(1, Math.log(strength(each)) / FULL_BAR)}%` });
    return h(
      "span.push",
      { class: raises ? "raises" : "lowers" },
      h("span.track", bar),
      h("b", `${raises ? "▲ ×" : "▼ ÷"}${times(strength(each))}`),
    );
  };
  const columns = [
    ["Evidence", (each) => sentence(each.evidence), "tight"],
    ["Odds of damage", push],
    ["Without it", (each) => percent(each.damage_probability_without), "number"],
  ];
  return panel(
    "What moved the belief",
    null,
    moving.length > 0 && table(columns, moving, (each) => each.evidence),
    idle.length > 0 && h("p.hint", `Little or no effect: ${idle.map((each) => each.evidence).join(", ")}.`),
  );
}

function pastPanel({ decisions }) {
  const line = ({ opened, latest }) =>
    h(
      "li",
      { "data-key": opened.id },
      h(
        "div",
        chip("flag", KINDS[opened.kind]),
        h("b", `${when(opened.time)} – ${latest.status === "resolved" ? when(latest.time) : "still open"}`),
      ),
      h("p", opened.reason),
      latest.status === "resolved" && h("p", `Ended: ${latest.reason}`),
    );
  return panel(
    "Decisions",
    null,
    decisions.length ? h("ul.past", decisions.map(line)) : nothing("None about this node."),
  );
}

export async function node(route, ask) {
  const [name, hours] = [route.query.node, HOURS.find((span) => span === Number(route.query.hours)) ?? 3];
  const [about, history, children] = await Promise.all([
    ask("explanation", { node: name }),
    ask("history", { node: name, hours }),
    ask("nodes", { under: name, limit: CHILDREN_SHOWN }),
  ]);
  const all = more(address("network", { under: name }), `All ${number(children.total)}`);
  return () => [
    trail(about.path, name),
    heading(about),
    verdict(about),
    figures(about),
    h(
      "div.columns.lopsided",
      plots(route, about, history, hours),
      h("div.stack", causePanel(about), evidencePanel(about), pastPanel(history)),
    ),
    children.total > 0 && panel("Directly below", all, nodeTable(children.items)),
  ];
}
