// One node: whether a truck was sent, why or why not, and how the belief came to be.

import { h } from "../dom.js";
import {
  address,
  button,
  chip,
  chips,
  figure,
  gauge,
  icon,
  moment,
  more,
  nothing,
  paged,
  panel,
  place,
  table,
  trail,
} from "../parts.js";
import { RESULTS, age, count, daemon, number, percent, sentence, site, uptime } from "../words.js";
import { KINDS, batteryTime, card, crewTime, decisionActions, wording } from "./decisions.js";
import { holdTable, windowTable } from "./maintenance.js";
import { nodeTable } from "./network.js";
import { HOURS, plots } from "./plots.js";
import { cause, deeds, findingButton, incidentLink, jobWords, outageWords } from "./records.js";
import { ringPanel } from "./rings.js";

const CHILDREN_SHOWN = 8;
const NO_EFFECT_WITHIN = 1.15; // as a factor on the odds
const FULL_BAR = Math.log(1000);
const RECENT_MS = 24 * 3600e3; // for so long, a dispatch that has ended is part of the verdict
const READINGS = {
  online: ({ value, usual }) => `${number(value)} online (usually ${number(usual)})`,
  dbm: ({ value, usual }) => `${value.toFixed(1)} dBm (usually ${usual.toFixed(1)})`,
  mains: ({ value }) => (value ? "Mains on" : "Mains lost"),
};
const SOURCES = { ping: "pings", presence: "count of subscribers online", level: "levels", power: "power reports" };

function lastReadings(readings) {
  const line = ([name, reading]) => h("span", READINGS[name](reading), ", as of ", moment(1000 * reading.time));
  return Object.keys(readings).length > 0 && h("p.readings", Object.entries(readings).map(line));
}

function heading(about, standing) {
  const { node, subscribers, below, plant, hosts, circuits, details, dispatch, muted_by } = about;
  const facts = [
    count(subscribers, "subscriber"),
    below && `${count(below, "node")} below`,
    plant,
    ...hosts,
    ...circuits,
  ];
  facts.push(...Object.entries(details).map(([name, value]) => `${name}: ${value}`));
  return h(
    "header.title",
    h("div", h("h1", node), chips(about), h("p", facts.filter(Boolean).join(" · ")), lastReadings(about.readings)),
    h(
      "div.actions",
      !dispatch && button("send", "Send a truck now…", { node }),
      !standing && button("outcome", "Report an outcome…", { node }),
      button("maintenance", "Maintenance…", { node }),
      muted_by !== node && button("mute", "Mute…", { node }),
      button("retire", "Retire…", { node, below }),
    ),
  );
}

function whySent(standing) {
  const { decision } = standing;
  const odds = `The chance of damage was ${percent(decision.probability)}, against a threshold of ${percent(decision.threshold)}.`;
  return [
    h(
      "h2",
      `Why a ${decision.job === "generator" ? "generator" : "truck"} ${decision.urgency === "scheduled" ? "is scheduled" : "was sent"}`,
      decision.to && ` to the span ${site(decision)}`,
    ),
    wording(standing),
    decision.job === "generator" ? batteryTime(decision) : h("small", odds),
    crewTime(standing),
  ];
}

function whyNot({ verdict, reported }, { decisions }) {
  const last = decisions.find(({ opened }) => opened.kind === "dispatch")?.latest;
  const ended = last?.status === "resolved" && daemon.now - Date.parse(last.time) < RECENT_MS && last;
  const why = verdict.slice(verdict.indexOf(":") + 2);
  const [crew, dispatch] = [
    reported?.to ? `A crew at ${site(reported)}` : "A crew",
    ended?.to ? `The dispatch to ${site(ended)}` : "Its dispatch",
  ];
  return [
    h("h2", ended || reported ? "Why no further truck is going" : "Why no truck has been sent"),
    h("p", sentence(why)),
    reported
      ? h("small", `${crew} reported at `, moment(reported.time), `: ${RESULTS[reported.result][0].toLowerCase()}.`)
      : ended && h("small", `${dispatch} ended at `, moment(ended.time), `: ${ended.reason}.`),
  ];
}

function verdict(about, history, standing) {
  const doubt = ([source, why]) =>
    h("small.doubt", icon("warning"), `Not trusting its ${SOURCES[source] ?? `${source}s`}: ${why}.`);
  const { node, to, action: corrects } = (!standing && about.reported) || {};
  const ownTrouble = standing?.decision.to && !about.dispatch && about.state !== "healthy";
  return h(
    "section.verdict",
    { class: standing ? "sent" : "", "aria-label": "Verdict" },
    icon(standing ? "truck" : "info"),
    h(
      "div",
      standing ? whySent(standing) : whyNot(about, history),
      ownTrouble && h("small", `${about.node} itself: ${about.verdict}`),
      Object.entries(about.distrusted).map(doubt),
    ),
    standing && decisionActions(standing, { here: about.node }),
    corrects && button("outcome", "Correct the outcome…", { node, to, corrects }),
  );
}

/** The threshold is the one that the last step went by, which also knows of the node's company. */
function figures(about, history) {
  const threshold = history.threshold.at(-1) ?? about.threshold;
  const due = about.damage_probability >= threshold;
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
      percent(threshold),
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

function causePanel({ causes, since }) {
  const words = (cause) => (cause.node ? ["Trouble at ", place(cause)] : sentence(cause.words));
  const line = (cause) =>
    h("li", { "data-key": site(cause) ?? cause.kind }, h("span", words(cause)), gauge(cause.probability));
  return panel(
    "Most probable cause",
    since && h("span", "since ", moment(since), ` · ${age(since)}`),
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
      h("div", chip("flag", KINDS[opened.kind]), h("b", moment(opened.time), " – ", moment(latest.time))),
      h("p", opened.reason),
      h("p", `Ended: ${latest.reason}`),
      deeds(latest.actions),
    );
  const told = decisions.filter(({ latest }) => latest.status === "resolved" && latest.topic !== "action");
  return told.length > 0 && panel("Earlier decisions", null, h("ul.past", told.map(line)));
}

function outagePanel({ node, below }, { total, items, pager, uptime: periods }) {
  const days = (length) => (length < 2 ? count(Math.max(1, 24 * length), "hour") : count(length, "day"));
  const period = ({ days: length, outages, availability }) =>
    h("li", h("strong", uptime(availability)), h("small", `last ${days(length)} · ${count(outages, "outage")}`));
  const parts = { own: "", above: "From above, at ", span: "It kept its service while this span was down: " };
  const line = ({ outage, part, others, jobs }) =>
    h(
      "li",
      { "data-key": outage.id },
      h("div", h("b", moment(outage.start)), h("span", outageWords(outage))),
      incidentLink(outage),
      h(
        "p",
        part !== "own" && [parts[part], place(outage), ". "],
        others > 0 && `Together with ${count(others, "other")}. `,
        `${cause(outage)}.`,
      ),
      jobs.map((job) => [h("p.beside", jobWords(job)), h("div", findingButton(job))]),
    );
  return panel(
    "Outages",
    more(address("log", { node, hours: 168 }), "Log"),
    h("ul.uptime", { "aria-label": "Availability" }, periods.map(period)),
    total ? h("ul.past", items.map(line)) : nothing(`None is on record.${below ? " The log has those of the nodes below it." : ""}`),
    pager,
  );
}

export async function node(route, ask) {
  const [name, hours] = [route.query.node, HOURS.find((span) => span === Number(route.query.hours)) ?? 3];
  const [about, history, children, rings, outages] = await Promise.all([
    ask("explanation", { node: name }),
    ask("history", { node: name, hours }),
    ask("nodes", { under: name, limit: CHILDREN_SHOWN }),
    ask("rings", { node: name, limit: 5 }),
    paged(route, "outages", 8, (page) => ask("past", { node: name, ...page })),
  ]);
  const all = more(address("network", { under: name }), `All ${number(children.total)}`);
  const sent =
    about.open.find(({ decision }) => decision.id === about.dispatch?.id) ??
    about.open.find(({ decision }) => decision.job === "generator") ??
    about.open.find(({ decision }) => decision.kind === "dispatch");
  const others = about.open.filter((standing) => standing !== sent);
  return () => [
    trail(about.path, about.node),
    heading(about, sent),
    verdict(about, history, sent),
    figures(about, history),
    h(
      "div.columns.lopsided",
      h("div.stack", plots(route, about, history, hours), outagePanel(about, outages)),
      h(
        "div.stack",
        about.holds.length > 0 && panel("Holds", null, holdTable(about.holds)),
        others.length > 0 && panel("Also open", null, others.map(card)),
        ringPanel(rings),
        causePanel(about),
        evidencePanel(about),
        about.maintenance.total > 0 && panel("Maintenance", null, windowTable(about.maintenance)),
        pastPanel(history),
      ),
    ),
    children.total > 0 && panel("Directly below", all, nodeTable(children.items)),
  ];
}
