// The tree beside its map, or the result of a search.

import { h } from "../dom.js";
import { address, chips, gauge, icon, more, nodeLink, nothing, paged, panel, table, trail } from "../parts.js";
import { count, number, sentence } from "../words.js";
import { map } from "./map.js";
import { ringPanel } from "./rings.js";
import { subscriberCard } from "./subscriber.js";

const BRANCH_ROWS = 15;
const TILES_A_PAGE = 600; // as many as the daemon gives
const UNFOLDED_UP_TO = 4; // a level with so few nodes shows the next one too

function branch(row) {
  if (!row.below) return null;
  const label = row.troubled_below
    ? [number(row.troubled_below), h("span.roomy", `\u00a0of ${number(row.below)}`), "\u00a0in trouble"]
    : count(row.below, "node");
  return more(address("network", { under: row.node }), label);
}

export function nodeTable(rows, name = (row) => [nodeLink(row.node), h("small.under", row.host)]) {
  const ofNode = (cell) => (row) => row.state && cell(row);
  const columns = [
    ["Node", name, "wide"],
    ["State", ofNode((row) => h("span.chips", chips(row)))],
    ["Damage", ofNode((row) => gauge(row.damage_probability)), "roomy"],
    ["Subscribers", ofNode((row) => number(row.subscribers)), "number roomy"],
    rows.some((row) => row.below) && ["Below", branch, "number roomy"],
  ];
  return table(columns.filter(Boolean), rows, (row) => row.node ?? `rest of ${row.parent}`);
}

/** The rows, each followed by those of its branch if that is unfolded. `flipped` lists the folds that were clicked. */
async function unfold(rows, depth, flipped, ask) {
  const withBranch = async (row) => {
    const open = row.below > 0 && flipped.includes(row.node) !== (depth === 0 && rows.length <= UNFOLDED_UP_TO);
    if (!open) return { ...row, depth, open };
    const { total, items } = await ask("nodes", { under: row.node, limit: BRANCH_ROWS });
    const rest = total > items.length ? [{ parent: row.node, depth: depth + 1, total }] : [];
    return [{ ...row, depth, open }, ...(await unfold(items, depth + 1, flipped, ask)), ...rest];
  };
  return (await Promise.all(rows.map(withBranch))).flat();
}

function twig(row, route, flipped) {
  const others = flipped.includes(row.node) ? flipped.filter((name) => name !== row.node) : [...flipped, row.node];
  const href = address("network", { ...route.query, flip: others.join("\n") });
  const fold = row.below
    ? h("a", { href, "aria-expanded": String(row.open), "aria-label": `Nodes below ${row.node}` }, icon("next"))
    : h("span");
  const name = row.node
    ? h("span", nodeLink(row.node), h("small.under", row.host))
    : more(address("network", { under: row.parent }), `All ${number(row.total)}`);
  return h("span.twig", { style: `--depth:${row.depth}` }, fold, name);
}

async function search(route, ask) {
  const { total, items, pager } = await paged(route, "from", 25, (page) => ask("nodes", { q: route.query.q, ...page }));
  const subscriber = await ask("subscriber", { q: route.query.q }).catch(
    (refusal) => refusal.status === 409 && { error: `${sentence(refusal.message)}.` },
  );
  const name = (row) => [
    nodeLink(row.node),
    row.parent && h("small", ` under ${row.parent}`),
    h("small.under", row.matched?.join(" · ") ?? row.host),
  ];
  const found = (hasSubscribers) => {
    const also = hasSubscribers ? ", and no subscriber as account or phone number" : "";
    return total ? nodeTable(items, name) : nothing(`No node has that in its name, hosts, circuits or details${also}.`);
  };
  return ({ has_subscribers }) => [
    trail([], "Search"),
    subscriber && subscriberCard(subscriber),
    (total > 0 || !subscriber) &&
      panel("Search", h("span", `${count(total, "node")} for “${route.query.q}”`), found(has_subscribers), pager),
  ];
}

export async function network(route, ask) {
  if (route.query.q) return search(route, ask);
  const [under, flipped] = [route.query.under, route.query.flip?.split("\n") ?? []];
  const oneGroup = "tiles" in route.query;
  const tiles = async ({ offset }) => {
    const { items } = await ask("map", { under, tiles_from: offset });
    return { items, total: items[0].leaves.total };
  };
  const [nodes, groups, rings] = await Promise.all([
    paged(route, "from", 25, (page) => ask("nodes", { under, ...page })),
    oneGroup
      ? paged(route, "tiles", TILES_A_PAGE, tiles)
      : paged(route, "groups", 24, (page) => ask("map", { under, ...page })),
    paged(route, "rings", 5, (page) => ask("rings", { node: under, ...page })),
  ]);
  const isBroken = rings.items.some((ring) => ring.down.length > 0);
  const rows = await unfold(nodes.items, 0, flipped, ask);
  return () => [
    under && trail(nodes.path.slice(0, -1), under),
    h(
      "div.columns.lopsided",
      panel(
        "Tree",
        under ? more(address("node", { node: under }), `About ${under}`) : h("span", "worst first"),
        nodes.total ? nodeTable(rows, (row) => twig(row, route, flipped)) : nothing("No nodes here."),
        nodes.pager,
      ),
      h(
        "div.stack",
        isBroken && ringPanel(rings),
        panel("Map", h("span", "worst first"), map(groups, oneGroup), groups.pager),
        !isBroken && ringPanel(rings),
      ),
    ),
  ];
}
