// Each ring, cut open and laid out as a chain, with the spans that are down.

import { h } from "../dom.js";
import { chip, icon, nodeLink, panel } from "../parts.js";
import { count } from "../words.js";

const some = (names) => names.slice(0, 6).join(", ") + (names.length > 6 ? ` and ${names.length - 6} more` : "");

function ring({ nodes, down, exposed, exposed_subscribers }) {
  const span = (i) => {
    const words = `${nodes[i]} to ${nodes[i + 1]}${down.includes(i) ? ": down" : ""}`;
    const attributes = { role: "img", "aria-label": words, title: words };
    return down.includes(i) ? h("i.span.down", attributes, icon("cross")) : h("i.span", attributes);
  };
  return h(
    "li",
    { "data-key": nodes.join("\n") },
    h(
      "div",
      nodes.map((name, i) => h("span", i > 0 && span(i - 1), nodeLink(name))),
    ),
    down.length ? chip("dark", ["cross", `${count(down.length, "span")} down`]) : h("small", "no span known down"),
    exposed.length > 0 &&
      h("p.caution", `${count(exposed_subscribers, "subscriber")} now hang on one span, at ${some(exposed)}.`),
  );
}

export function ringPanel({ total, items, pager }) {
  return total > 0 && panel("Rings", null, h("ul.rings", items.map(ring)), pager);
}
