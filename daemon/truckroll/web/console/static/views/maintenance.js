// Maintenance windows, holds and weather alerts that have yet to end.

import { h } from "../dom.js";
import { address, button, chip, moment, more, nodeLink, nothing, paged, panel, place, table } from "../parts.js";
import { daemon, duration } from "../words.js";
import { author, signature } from "./records.js";

const HOLDS = { mute: "Muted, with all below it", crew: "Held after a crew's report" };

const from = (time) => duration(Date.parse(time) - daemon.now);

function signed({ action, source }) {
  if (action) return h("small.under", `${author(action)}, `, moment(action.time), signature(action));
  return source && h("small.under", author({ source }));
}

export function windowTable({ items }) {
  const work = items[0].kind === "schedule";
  const state = ({ start, in_force, too_long }) => [
    in_force && !too_long ? chip("notice", [work ? "tool" : "storm", "In force"]) : in_force ? "begun" : `in ${from(start)}`,
    too_long && h("small.under.caution", `Over ${daemon.summary.longest_window_hours} hours, so it holds no truck`),
  ];
  const actions = ({ id, node, start, end, title }) =>
    h(
      "div.actions",
      button("maintenance", "Change…", { node, old: { id, node, start, end, title } }),
      button("cancelMaintenance", "Cancel…", { node, old: { id, node, start, end, title } }),
    );
  const columns = [
    ["Node", (window) => [nodeLink(window.node), window.title && h("small.under", window.title), signed(window)]],
    ["When", (window) => [moment(window.start), " – ", moment(window.end), h("div", state(window))]],
    work && ["", actions, "number"],
  ];
  return table(columns.filter(Boolean), items, (window) => window.id ?? [window.node, window.start, window.end].join());
}

export function holdTable(holds) {
  const actions = ({ kind, node, to, until, under }) =>
    h(
      "div.actions",
      kind === "mute"
        ? [button("mute", "Change…", { node, was: until }), button("unmute", "Unmute…", { node, was: until, under })]
        : button("lift", "Lift…", { node, to }),
    );
  const columns = [
    ["Node", (hold) => [place(hold), h("small.under", HOLDS[hold.kind]), signed(hold)]],
    ["Until", (hold) => [moment(hold.until), h("small.under", `${from(hold.until)} left`)]],
    ["", actions, "number"],
  ];
  return table(columns, holds, (hold) => [hold.kind, hold.node, hold.to].join());
}

export async function maintenance(route, ask) {
  const [work, holds, alerts] = await Promise.all(
    ["maintenance", "holds", "alerts"].map((name) => paged(route, name, 15, (page) => ask(name, page))),
  );
  return () =>
    h(
      "div.columns",
      panel(
        "Maintenance",
        button("maintenance", "Enter a window…", {}, "primary"),
        work.total ? windowTable(work) : nothing("No maintenance is scheduled."),
        work.pager,
        h("p.hint", more(address("log", { kind: "action", hours: 168 }), "Cancelled windows and lifted mutes are in the log")),
      ),
      h(
        "div.stack",
        panel(
          "Holds",
          button("mute", "Mute a node…"),
          holds.total ? holdTable(holds.items) : nothing("No node is muted, or held after a crew's report."),
          holds.pager,
        ),
        panel(
          "Weather alerts",
          null,
          alerts.total ? windowTable(alerts) : nothing("No alert is in force or announced."),
          alerts.pager,
        ),
      ),
    );
}
