// The small pieces that every view is made of.

import { queryString } from "./api.js";
import { h } from "./dom.js";
import { number, percent, site, when } from "./words.js";

const CIRCLE = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18z";
const ICONS = {
  truck: "M5 17H2V6h12v11H9.5M14 9h4l4 4v4h-2.5M15 17h-1M7.2 15a2.3 2.3 0 1 0 .1 0M17.2 15a2.3 2.3 0 1 0 .1 0",
  cross: "M6 6l12 12M18 6L6 18",
  lost: "M8 8a4 4 0 1 1 6 3.5c-1.3.8-2 1.5-2 3M12 19.5v.01",
  half: `${CIRCLE}M18 6L6 18M15 20l5-5M10.5 20.5l10-10`,
  lock: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
  clock: `${CIRCLE}M12 7v5l3.5 2`,
  wave: "M3 13c3-8 6-8 9-1s6 7 9-1",
  bang: "M12 4v10M12 19.5v.01",
  pause: "M9 6v12M15 6v12",
  check: "M5 12.5l4.5 4.5L19 7",
  dash: "M7 12h10",
  tool: "M14 3.5a5.5 5.5 0 0 0-4.5 7.5L3.5 17a2.4 2.4 0 0 0 3.5 3.5l6-6a5.5 5.5 0 0 0 7.5-6L17 12l-4-1-1-4z",
  storm: "M7 16a4.5 4.5 0 0 1-.5-9 6 6 0 0 1 11.5 1.5 3.8 3.8 0 0 1 0 7.5M13 12l-3 5h4l-2 4.5",
  plug: "M9 3v5M15 3v5M6 8h12v3a6 6 0 0 1-12 0zM12 17v4",
  mute: "M4 9v6h4l5 4V5L8 9zM17 9.5l5 5M22 9.5l-5 5",
  phone: "M4 14v-2a8 8 0 0 1 16 0v2M4 14h3v5H4zM17 14h3v5h-3zM20 19c0 2-3 3-7 3",
  info: `${CIRCLE}M12 11v5.5M12 7.5v.01`,
  warning: "M12 3.5L2.5 20h19zM12 10v4.5M12 17.3v.01",
  person: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM4.5 20.5a7.5 6 0 0 1 15 0",
  next: "M9 6l6 6-6 6",
};

// Each has a shape and a word, so that nothing depends on colour.
export const STATES = {
  dispatched: ["truck", "Truck sent"],
  scheduled: ["clock", "Job scheduled"],
  dark: ["cross", "Dark"],
  last_seen_dark: ["lost", "Last seen dark"],
  partly_dark: ["half", "Subscribers offline"],
  suspect: ["bang", "Suspect"],
  lossy: ["wave", "Degraded"],
  stale: ["pause", "Results stopped"],
  healthy: ["check", "Healthy"],
  unwatched: ["dash", "No data"],
};
export const FLAGS = {
  muted: ["mute", "Muted"],
  held: ["lock", "Held"],
  no_mains: ["plug", "No mains"],
  maintenance: ["tool", "Maintenance"],
  alert: ["storm", "Weather alert"],
};
const PART_ICONS = { ok: "check", idle: "dash", failing: "warning", patchy: "bang", about: "info" };

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));
export const address = (view, query = {}) => `#/${view}${queryString(query)}`;
export const nodeLink = (node) => h("a.name", { href: address("node", { node }) }, node);
export const place = ({ node, to }) => (to ? h("span", nodeLink(node), " ↔ ", nodeLink(to)) : nodeLink(node));
export const chip = (tone, [shape, label]) => h("span.chip", { class: tone }, icon(shape), label);
export const chips = (row) => [
  chip(row.state, STATES[row.state]),
  (row.flags ?? []).map((flag) => chip("flag", FLAGS[flag])),
];
export const moment = (time) => h("time", when(time));
export const nothing = (text) => h("p.nothing", text);
export const more = (href, label) => h("a.more", { href }, label, icon("next"));

/** `about` reaches the function of that name in actions.js. */
export function button(action, label, about = {}, style = "") {
  const named = about.node && !label.endsWith(` ${about.node}`) ? `${label}: ${site(about)}` : null;
  const attributes = { type: "button", class: style, "aria-label": named, "data-about": JSON.stringify(about) };
  return h("button", { ...attributes, "data-action": action, "data-key": action }, label);
}

export function panel(title, aside, ...body) {
  const key = title.toLowerCase().replaceAll(/\W+/g, "-");
  return h("section.panel", { "data-key": key, "aria-label": title }, h("header", h("h2", title), aside), body);
}

export function figure(label, value, note, tone, href) {
  return h(
    href ? "a.figure" : "div.figure",
    { class: tone, href },
    h("span.label", label),
    h("strong", value),
    h("span.note", note),
  );
}

/** A probability as a bar, with a mark where a truck becomes worth its cost. */
export function gauge(probability, threshold) {
  const mark = threshold !== undefined && h("i.mark", { style: `left:${100 * threshold}%` });
  return h(
    "span.gauge",
    h("span.track", h("i.fill", { style: `width:${100 * probability}%` }), mark),
    h("b", percent(probability)),
  );
}

/** A column is [heading, cell(row), class]. */
export function table(columns, rows, key) {
  const line = (row) =>
    h(
      "tr",
      { "data-key": key(row) },
      columns.map(([, cell, style]) => h("td", { class: style }, cell(row))),
    );
  const headings = columns.map(([heading, , style]) => h("th", { scope: "col", class: style }, heading));
  return h("table", h("thead", h("tr", headings)), h("tbody", rows.map(line)));
}

/** One page of a list, with its pager. The address keeps the place under `name`, and `load` is given it. */
export async function paged(route, name, limit, load) {
  let offset = Math.min(2 ** 31, Math.max(0, Number.parseInt(route.query[name], 10) || 0));
  let page = await load({ offset, limit });
  if (offset > 0 && offset >= page.total) {
    // The list has shrunk, and an empty page would say that there is nothing.
    offset = Math.max(0, Math.ceil(page.total / limit) - 1) * limit;
    page = await load({ offset, limit });
  }
  const turn = (label, to, possible) =>
    possible
      ? h("a.button", { href: address(route.view, { ...route.query, [name]: to }), "data-key": label }, label)
      : h("span.button", { "aria-disabled": "true" }, label);
  const pager =
    (page.total > limit || offset > 0) &&
    h(
      "nav.pager",
      { "aria-label": "Pages" },
      h("span", `${number(offset + 1)}–${number(Math.min(page.total, offset + limit))} of ${number(page.total)}`),
      turn("Previous", Math.max(0, offset - limit), offset > 0),
      turn("Next", offset + limit, offset + limit < page.total),
    );
  return { ...page, pager };
}

export function trail(names, last) {
  const steps = names.map((name) => h("a", { href: address("network", { under: name }) }, name));
  const all = [h("a", { href: address("network") }, "Network"), ...steps, last && h("span", last)].filter(Boolean);
  return h(
    "nav.trail",
    { "aria-label": "Place in the network" },
    all.map((step, i) => [i > 0 && icon("next"), step]),
  );
}

export function healthList(parts) {
  const line = ({ name, state, detail }) =>
    h(
      "li",
      { class: state, title: detail },
      icon(PART_ICONS[state]),
      h("b", name),
      h("span", state === "failing" && "Failing: ", detail),
    );
  return h("ul.health", parts.map(line));
}
