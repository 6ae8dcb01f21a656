// Open decisions by incident, the troubles that have no truck, and what has been resolved.

import { h } from "../dom.js";
import { button, chip, chips, gauge, icon, nodeLink, nothing, paging, panel, table } from "../parts.js";
import { age, count, number, sentence, when } from "../words.js";

export const KINDS = { dispatch: ["truck", "Dispatch"], staffing: ["phone", "Staffing"], notice: ["info", "Notice"] };
const TOPICS = {
  common_cause: "Many failed together",
  never_answered: "Targets that never answer",
  no_pings: "No ping results",
  no_calls: "No calls",
  feed: "A feed has failed",
};

function subject(decision) {
  if (decision.node) return nodeLink(decision.node);
  if (decision.kind === "staffing")
    return h("b", decision.status === "resolved" ? "Call centre" : `${count(decision.agents, "agent")} needed`);
  return h("b", TOPICS[decision.topic] ?? sentence(decision.topic.replaceAll("_", " ")));
}

export function decisionActions(decision) {
  const about = { decision: decision.id, node: decision.node };
  return h(
    "div.actions",
    decision.acknowledged
      ? h("span.taken", icon("check"), "Acknowledged")
      : button("acknowledge", "Acknowledge", about, decision.kind === "dispatch" ? "primary" : ""),
    decision.kind === "dispatch" && button("outcome", "Close…", about),
  );
}

function card({ decision, damage_probability, cost_per_hour = 0, reason_time }) {
  const dispatch = decision.kind === "dispatch";
  const began = decision.since && `since ${when(decision.since)} · ${age(decision.since)}`;
  const details = Object.entries(decision.details ?? {}).map(([name, value]) => `${name}: ${value}`);
  return h(
    "article.decision",
    { class: `${decision.kind} ${decision.acknowledged ? "" : "new"}`, "data-key": decision.id },
    h("h3", chip(decision.kind, KINDS[decision.kind]), subject(decision), h("small", began)),
    dispatch ? h("p.cost", h("strong", number(cost_per_hour)), h("small", "cost per hour")) : decisionActions(decision),
    h(
      "p.reason",
      h("time", when(reason_time), " · "),
      decision.reason,
      details.length > 0 && h("small", details.join(" · ")),
    ),
    dispatch &&
      h("footer", h("span.chance", "Damage", gauge(damage_probability, decision.threshold)), decisionActions(decision)),
  );
}

export function incidentList({ items }) {
  if (!items.length) return h("p.calm", icon("check"), h("b", "No open incidents"), "No truck is needed.");
  const heading = ({ open_decisions, cost_per_hour }) =>
    `One incident, ${count(open_decisions, "decision")}${cost_per_hour ? `, costing ${number(cost_per_hour)} per hour` : ""}`;
  return items.map((incident) =>
    h(
      "div.incident",
      { class: incident.open_decisions > 1 ? "joint" : "", "data-key": incident.incident },
      incident.open_decisions > 1 && h("p.together", heading(incident)),
      incident.decisions.map(card),
    ),
  );
}

export function watchList({ items }) {
  if (!items.length) return nothing("No other node has trouble of its own.");
  const line = (row) =>
    h(
      "li",
      { "data-key": row.node },
      h("div", nodeLink(row.node), chips(row)),
      gauge(row.damage_probability, row.threshold),
      h("p", `${sentence(row.why)}.`),
    );
  return h("ul.watching", items.map(line));
}

export async function incidents(route, ask) {
  const [opened, watched, closed] = [
    paging(route, "open", 20),
    paging(route, "watched", 10),
    paging(route, "resolved", 10),
  ];
  const [open, watching, resolved] = await Promise.all([
    ask("incidents", opened.query),
    ask("watching", watched.query),
    ask("decisions", { status: "resolved", limit: 100 }),
  ]);
  const columns = [
    ["Time", (decision) => when(decision.time), "tight"],
    ["Kind", (decision) => chip("flag", KINDS[decision.kind]), "tight roomy"],
    ["About", subject, "wide"],
    ["How it ended", (decision) => decision.reason],
  ];
  const lately = resolved.slice(closed.query.offset).slice(0, closed.query.limit);
  return () =>
    h(
      "div.columns",
      h(
        "div.stack",
        panel("Open incidents", h("span", "costliest wait first"), incidentList(open), opened.pager(open.total)),
      ),
      h(
        "div.stack",
        panel("No truck yet", h("span", "most at stake first"), watchList(watching), watched.pager(watching.total)),
        panel(
          "Lately resolved",
          null,
          lately.length ? table(columns, lately, (decision) => decision.id) : nothing("Nothing has been resolved yet."),
          closed.pager(resolved.length),
        ),
      ),
    );
}
