// Open decisions by incident, the troubles that have no truck, and what has been resolved.

import { h } from "../dom.js";
import { address, chip, moment, more, nothing, paged, panel, table } from "../parts.js";
import { count, number } from "../words.js";
import { KINDS, card, noneOpen, subject, watchList } from "./decisions.js";
import { deeds, incidentLink } from "./records.js";

function incident({ incident, open_decisions, cost_per_hour, decisions }) {
  const cost = cost_per_hour ? `, costing ${number(cost_per_hour)} per hour` : "";
  const part = decisions.length < open_decisions ? `${number(decisions.length)} of ` : "";
  return h(
    "div.incident",
    { class: open_decisions > 1 ? "joint" : "", "data-key": incident },
    open_decisions > 1 && h("p.together", `${part}${count(open_decisions, "decision")} of one incident${cost}`),
    decisions.map(card),
  );
}

export async function incidents(route, ask) {
  const resolved = async ({ offset, limit }) => {
    const latest = await ask("decisions", { status: "resolved", limit: 100 });
    const all = latest.filter((decision) => decision.topic !== "action");
    return { total: all.length, items: all.slice(offset, offset + limit) };
  };
  const [open, watching, closed] = await Promise.all([
    paged(route, "open", 20, (page) => ask("incidents", page)),
    paged(route, "watched", 10, (page) => ask("watching", page)),
    paged(route, "resolved", 10, resolved),
  ]);
  const columns = [
    ["Time", (decision) => incidentLink(decision, moment(decision.time)) ?? moment(decision.time), "tight"],
    ["Kind", (decision) => chip("flag", KINDS[decision.kind]), "tight roomy"],
    ["About", subject, "wide"],
    ["How it ended", (decision) => [decision.reason, deeds(decision.actions?.slice(-1))]],
  ];
  return (summary) =>
    h(
      "div.columns",
      panel(
        "Open incidents",
        h("span", "not yet taken on first, then by the cost of waiting"),
        open.total ? open.items.map(incident) : noneOpen(summary, "No open incidents"),
        open.pager,
      ),
      h(
        "div.stack",
        panel("No truck yet", h("span", "most at stake first"), watchList(watching), watching.pager),
        panel(
          "Lately resolved",
          more(address("log"), "Log"),
          closed.total ? table(columns, closed.items, (each) => each.id) : nothing("Nothing has been resolved yet."),
          closed.pager,
        ),
      ),
    );
}
