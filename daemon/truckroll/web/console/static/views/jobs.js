// The queue of jobs: those for now, those that are scheduled, those that are taken on, and the crews.

import { h } from "../dom.js";
import { address, icon, moment, more, panel, place } from "../parts.js";
import { age, count, number } from "../words.js";
import { card, crewTime, decisionActions, kindChip, noneOpen, subject } from "./decisions.js";

const CARDS_UP_TO = 4; // jobs; with more, the wall has no room for their reasons
const LINES = 9; // that a wall has room for

function line(standing) {
  const { decision, cost_per_hour = 0 } = standing;
  const isNew = !decision.acknowledged && decision.urgency !== "scheduled";
  return h(
    "article.job",
    { "data-key": decision.id, class: isNew ? "new" : "", title: decision.reason },
    h(
      "div",
      h("h3", decision.job === "generator" && kindChip(decision), subject(decision)),
      h("small", `${number(cost_per_hour)} per hour · ${age(decision.since)}`),
      crewTime(standing, true),
    ),
    decisionActions(standing, { isBrief: true }),
  );
}

function queue(title, { total, items }, room, draw) {
  if (!total) return null;
  const shown = items.slice(0, Math.max(1, room));
  return h(
    "section.queue",
    { "aria-label": title, "data-key": title },
    h("p.together", `${title} · ${number(total)}`),
    shown.map(draw),
    total > shown.length && more(address("incidents"), `${number(total - shown.length)} more`),
  );
}

function crews({ on_duty, on_call, out }) {
  if (on_duty === null) return null;
  const roster = `${count(on_duty, "crew")} on duty${on_call ? `, ${number(on_call)} on call` : ""}`;
  const where = out.map((crew) => h("span", place(crew), " until ", moment(crew.until)));
  return h("p.crews", icon("truck"), h("b", `${roster}, ${out.length || "none"} out${out.length ? ":" : ""}`), where);
}

export function jobPanel(summary) {
  const { jobs, open } = summary;
  const draw = open.dispatch > CARDS_UP_TO ? line : card;
  const counts = { now: jobs.now, scheduled: jobs.scheduled, "taken on": jobs.taken };
  const tally = Object.entries(counts).flatMap(([name, { total }]) => (total ? `${number(total)} ${name}` : []));
  return panel(
    "Jobs",
    more(address("incidents"), tally.join(", ") || "Incidents"),
    crews(jobs),
    open.dispatch === 0 && noneOpen(summary, "No open jobs"),
    queue("Now", jobs.now, LINES - (jobs.scheduled.total > 0) - (jobs.taken.total > 0), draw),
    queue("Scheduled", jobs.scheduled, LINES - jobs.now.total - (jobs.taken.total > 0), draw),
    queue("Taken on", jobs.taken, LINES - jobs.now.total - jobs.scheduled.total, draw),
  );
}
