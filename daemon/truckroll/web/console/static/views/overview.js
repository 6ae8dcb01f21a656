// Everything at a glance, for the wall.

import { BASE } from "../api.js";
import { h } from "../dom.js";
import { address, figure, healthList, more, panel } from "../parts.js";
import { count, number } from "../words.js";
import { agentFigure, callPanel } from "./calls.js";
import { card, watchList } from "./decisions.js";
import { jobPanel } from "./jobs.js";
import { map } from "./map.js";
import { ringPanel } from "./rings.js";
import { modelName } from "./system.js";

const GROUPS_SHOWN = 12;

function healthFigure({ feeds, receivers }) {
  for (const [state, tone] of [
    ["failing", "bad"],
    ["patchy", "warn"],
  ]) {
    const names = [...feeds, ...receivers].filter((part) => part.state === state).map((part) => part.name);
    if (names.length)
      return figure("Feeds and receivers", `${names.length} ${state}`, names.join(", "), tone, address("system"));
  }
  return figure("Feeds and receivers", "OK", "none failing", "", address("system"));
}

function figures(summary) {
  const { open, unacknowledged, states, subscribers_dark, subscribers_last_seen_dark: unseen } = summary;
  const troubled = summary.nodes - states.healthy - states.unwatched - states.stale;
  const later = summary.jobs.scheduled.total;
  const waiting = [
    unacknowledged > 0 && `${number(unacknowledged)} not acknowledged`,
    later > 0 && `${number(later)} scheduled`,
    open.dispatch > 0 && unacknowledged + later === 0 && "all acknowledged",
  ];
  const dark = `of ${number(summary.subscribers)}${unseen ? `; ${number(unseen)} as last seen` : ""}`;
  const among = `of ${number(summary.nodes)}${states.stale ? `; ${number(states.stale)} more out of sight` : ""}`;
  return h(
    "div.figures",
    figure(
      "Open dispatches",
      number(open.dispatch),
      waiting.filter(Boolean).join(", "),
      unacknowledged ? "bad" : "",
      address("incidents"),
    ),
    figure("Cost of waiting", number(summary.cost_per_hour), "per hour, at those nodes", "", address("incidents")),
    figure("Subscribers dark", number(subscribers_dark), dark, "", address("network")),
    figure("Nodes in trouble", number(troubled), among, states.stale ? "warn" : "", address("network")),
    agentFigure(summary),
    healthFigure(summary),
  );
}

function healthPanel({ feeds, receivers, unmatched, model }) {
  const names =
    unmatched.items.map((each) => each.name).join(", ") + (unmatched.total > unmatched.items.length ? ", …" : "");
  const rest = [
    unmatched.total > 0 && { name: `${count(unmatched.total, "name")} with no node`, state: "patchy", detail: names },
    { name: "Model", state: "about", detail: modelName(model) },
  ];
  const sent = receivers.map((part) => ({ ...part, name: `Receiver ${part.name}` }));
  return panel(
    "Feeds and receivers",
    more(address("system"), "System"),
    healthList([...feeds, ...sent, ...rest.filter(Boolean)]),
  );
}

function welcome({ nodes, mqtt, needs_token, clock, time }, firstNode) {
  const dated = clock === "events" ? `${time.slice(0, 16)}:00Z` : undefined;
  const event = JSON.stringify({ type: "ping", time: dated, node: firstNode ?? "elm-street", sent: 10, lost: 0 });
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const [, host, port] = mqtt.broker.match(/^\[?(.*?)\]?:(\d+)$/);
  const topic = mqtt.topics[0].replaceAll(/[#+]/g, "pings");
  const token = needs_token ? ' -H "Authorization: Bearer $TOKEN"' : "";
  const way = (title, command) => [h("h3", title), h("pre", h("code", command))];
  return h(
    "section.panel.welcome",
    h("h1", "No events yet"),
    h(
      "p",
      nodes
        ? `The daemon knows ${count(nodes, "node")}, and waits for ping results.`
        : "There is no node table, so the daemon will learn its nodes from the events.",
      " This page changes as soon as one arrives.",
    ),
    way("Send one over HTTP", `curl${token} ${BASE}api/events \\\n  -d ${quoted(event)}`),
    way(
      "Or publish it over MQTT",
      `mosquitto_pub -h ${host} -p ${port} -q 1 -t ${quoted(topic)} \\\n  -m ${quoted(event)}`,
    ),
    way("Or ping the hosts in the node table", "truckroll probe --config truckroll.toml"),
    way("Or watch a simulated ISP first", "truckroll demo"),
  );
}

export async function overview(_, ask) {
  const [groups, rings] = await Promise.all([ask("map", { limit: GROUPS_SHOWN }), ask("rings", { limit: 3 })]);
  const broken = rings.items.filter((ring) => ring.down.length > 0);
  return (summary) => {
    if (!summary.events)
      return h("div.columns.lopsided", welcome(summary, groups.items[0]?.leaves.items[0]?.node), healthPanel(summary));
    const { notices, watching } = summary;
    const all = (page) => more(address("incidents"), page.total > 1 ? `All ${number(page.total)}` : "Incidents");
    const whole = groups.total > GROUPS_SHOWN ? `Worst ${GROUPS_SHOWN} of ${number(groups.total)} groups` : "Tree";
    return [
      figures(summary),
      h(
        "div.wall",
        h("div.stack", jobPanel(summary), panel("No truck yet", all(watching), watchList(watching))),
        h(
          "div.stack",
          notices.total > 0 && panel("Notices", all(notices), notices.items.map(card)),
          callPanel(summary),
        ),
        h(
          "div.stack",
          ringPanel({ total: broken.length, items: broken }),
          panel("Network", more(address("network"), whole), map(groups)),
          healthPanel(summary),
        ),
      ),
    ];
  };
}
