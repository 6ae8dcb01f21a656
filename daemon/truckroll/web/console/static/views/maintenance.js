// Maintenance windows, mutes and weather alerts that have yet to end.

import { h } from "../dom.js";
import { button, chip, nodeLink, nothing, paging, panel, table } from "../parts.js";
import { daemon, duration, when } from "../words.js";

const from = (time) => duration(Date.parse(time) - daemon.now);

function windowTable({ items }, shape, lastColumn) {
  const state = (window) =>
    Date.parse(window.start) <= daemon.now ? chip("notice", [shape, "In force"]) : `in ${from(window.start)}`;
  const columns = [
    ["Node", (window) => [nodeLink(window.node), window.title && h("small.under", window.title)]],
    ["From", (window) => when(window.start)],
    ["To", (window) => when(window.end)],
    ["State", state, "roomy"],
    lastColumn,
  ];
  return table(columns.filter(Boolean), items, (window) => window.id ?? `${window.node} ${window.start}`);
}

export async function maintenance(route, ask) {
  const lists = ["maintenance", "mutes", "alerts"].map((name) => ({ name, ...paging(route, name, 15) }));
  const [work, mutes, alerts] = await Promise.all(
    lists.map(async ({ name, query, pager }) => ({ ...(await ask(name, query)), pager })),
  );
  const listing = (page, empty, draw) => [page.total ? draw() : nothing(empty), page.pager(page.total)];
  const cancel = ["", ({ id, node }) => id && button("cancelMaintenance", "Cancel…", { id, node }), "number"];
  const muteColumns = [
    ["Node", (mute) => nodeLink(mute.node)],
    ["Until", (mute) => [when(mute.until), h("small.under", `${from(mute.until)} left`)]],
    ["", ({ node }) => button("unmute", "Unmute", { node }), "number"],
  ];
  return () =>
    h(
      "div.columns",
      panel(
        "Maintenance",
        button("maintenance", "Enter a window…", {}, "primary"),
        listing(work, "No maintenance is scheduled.", () => windowTable(work, "tool", cancel)),
      ),
      h(
        "div.stack",
        panel(
          "Muted nodes",
          button("mute", "Mute a node…"),
          listing(mutes, "No node is muted.", () => table(muteColumns, mutes.items, (mute) => mute.node)),
        ),
        panel(
          "Weather alerts",
          null,
          listing(alerts, "No alert is in force or announced.", () => windowTable(alerts, "storm")),
        ),
      ),
    );
}
