// For a hand-over: what is still open, and then all that happened in a period, or in one incident.

import { BASE } from "../api.js";
import { h } from "../dom.js";
import { address, button, more, nothing, panel } from "../parts.js";
import { count } from "../words.js";
import { card, watchList } from "./decisions.js";
import { holdTable, windowTable } from "./maintenance.js";
import { logLine, periodForm, periodOf } from "./records.js";

const PERIODS = { "8 h": { hours: 8 }, "12 h": { hours: 12 }, "24 h": { hours: 24 }, "7 days": { hours: 168 } };
const KINDS = { "": "Everything", outage: "Outages", job: "Jobs", action: "Actions" };
const LINES = 100;
const OPEN_SHOWN = 6;
const FRESH_SECONDS = 10;

function filters(route, shown) {
  const { kind = "", node, q } = route.query;
  const option = ([value, label]) => h("option", { value, selected: value === kind }, label);
  const text = (label, name, value, placeholder) =>
    h("label.field", h("span", label), h("input", { name, value, placeholder, maxlength: 256, autocomplete: "off" }));
  return periodForm(
    route,
    PERIODS,
    shown,
    h("label.field", h("span", "Kind"), h("select", { name: "kind" }, Object.entries(KINDS).map(option))),
    text("Node", "node", node, "with all below it"),
    text("Words", "q", q, "a name, a ticket, a note"),
  );
}

function lines(route, { items, before, unknown_node }) {
  const turn = (label, to) => h("a.button", { href: address("log", { ...route.query, before: to }) }, label);
  const line = (entry) => logLine(entry, !route.query.incident);
  return [
    unknown_node && h("p.caution", `No node is called ${route.query.node} now.`),
    items.length ? h("ol.log", items.map(line)) : nothing(before ? "Nothing so far." : "Nothing is on record."),
    (before || route.query.before) &&
      h("nav.pager", h("span"), route.query.before && turn("Latest"), before && turn("Earlier", before)),
  ];
}

function stillOpen(open, holds, work, watching = { total: 0 }) {
  const standings = open.items.flatMap((incident) => incident.decisions);
  const rest = (page, shown, view, noun) =>
    page.total > shown && more(address(view), count(page.total - shown, `more ${noun}`));
  const inForce = { items: work.items.filter((window) => window.in_force) };
  return panel(
    "Still open",
    rest(open, standings.length, "incidents", "decision"),
    h(
      "div.handover",
      standings.map(card),
      watching.total > 0 && h("div", watchList(watching), rest(watching, watching.items.length, "incidents", "node")),
      holds.total > 0 && h("div", holdTable(holds.items), rest(holds, holds.items.length, "maintenance", "hold")),
      inForce.items.length > 0 && h("div", windowTable(inForce), more(address("maintenance"), "All maintenance")),
    ),
    open.total + watching.total + holds.total + inForce.items.length === 0 && nothing("No decision is open, and nothing is held."),
  );
}

async function ofIncident(route, ask) {
  const { incident, before } = route.query;
  const [page, open, outages] = await Promise.all([
    ask("log", { incident, before, limit: LINES }),
    ask("incidents", { incident, limit: OPEN_SHOWN }),
    ask("outages", { incident, limit: 1 }),
  ]);
  const accounts = `${BASE}api/incidents/${encodeURIComponent(incident)}/accounts`;
  return ({ has_subscribers }) => [
    h(
      "header.title",
      h("div", h("h1", "Incident"), h("p", incident)),
      h(
        "div.actions",
        has_subscribers && outages.length > 0 && h("a.button.acts", { href: accounts }, "Export its accounts"),
        button("note", "Add a note…", { incident }, "primary"),
      ),
    ),
    open.total > 0 && stillOpen(open, { total: 0 }, { items: [] }),
    panel("Log", more(address("log"), "The whole log"), lines(route, page)),
  ];
}

export async function log(route, ask) {
  if (route.query.incident) return ofIncident(route, ask);
  const [{ kind, node, q, before }, [shown, period]] = [route.query, periodOf(route.query, 12)];
  const [page, ...open] = await Promise.all([
    ask("log", { ...period, kind, node, q, before, limit: LINES }, FRESH_SECONDS),
    ...["incidents", "holds", "maintenance", "watching"].map((name) => ask(name, { limit: OPEN_SHOWN })),
  ]);
  return () => [
    stillOpen(...open),
    panel("Log", h("span", "the latest first"), filters(route, shown), lines(route, page)),
  ];
}
