// Feeds, receivers, what was refused, and the model.

import { h } from "../dom.js";
import { healthList, moment, nothing, paged, panel, table } from "../parts.js";
import { number, sentence, when } from "../words.js";

const SOURCES = { default: "the defaults", file: "from the model file", training: "trained here" };

export const modelName = (model) =>
  `version ${model.version}, ${SOURCES[model.source]}${model.training_now ? "; training now" : ""}`;

function modelPanel(model) {
  const last = model.last_training;
  const ending = last && (last.result === "replaced" ? "it gave a better model" : `${last.result}: ${last.detail}`);
  const facts = {
    "In use": sentence(modelName(model)),
    Made: when(model.created),
    Score: model.score !== null && `${model.score.toPrecision(5)} on held-out history; higher is better`,
    "Last training": last ? `${when(last.finished)}, ${ending}` : "None yet",
    "It learned": model.changes.length > 0 && model.changes.map((change) => h("div", change)),
  };
  return panel(
    "Model",
    null,
    h(
      "dl",
      Object.entries(facts).map(([name, value]) => value && [h("dt", name), h("dd", value)]),
    ),
  );
}

function unmatchedPanel(page) {
  const columns = [
    ["Name", (each) => h("code", each.name)],
    ["Times", (each) => number(each.count), "number"],
    ["Last seen", (each) => moment(each.last_seen), "number"],
  ];
  const hint = h(
    "p.hint",
    "Their events do not count. Add each to the node table as a node, or under hosts, zones or circuits.",
  );
  const body = page.total
    ? [table(columns, page.items, (each) => each.name), hint]
    : nothing("Every name has matched a node.");
  return panel("Names that matched no node", null, body, page.pager);
}

function rejectedPanel({ events, rejected }, latest) {
  const counts = Object.entries(rejected).sort(([, a], [, b]) => b - a);
  const columns = [
    ["Reason", ([reason]) => sentence(reason.replaceAll("_", " "))],
    ["Events", ([, times]) => number(times), "number"],
  ];
  const each = [
    ["Latest", (it) => moment(it.time), "tight"],
    ["From", (it) => it.source, "tight"],
    ["Cause", (it) => [h("b", sentence(it.reason.replaceAll("_", " "))), `: ${it.cause}`]],
  ];
  const body = counts.length ? table(columns, counts, ([reason]) => reason) : nothing("None.");
  const causes = latest.total > 0 && table(each, latest.items, () => "");
  return panel("Events that did not count", h("span", `${number(events)} did`), body, causes, latest.pager);
}

export async function system(route, ask) {
  const unmatched = await paged(route, "from", 15, (page) => ask("unmatched", page));
  const latest = await paged(route, "refused", 10, (page) => ask("refusals", page));
  return (summary) =>
    h(
      "div.columns",
      h(
        "div.stack",
        panel("Feeds", null, healthList(summary.feeds)),
        panel("Receivers", null, healthList(summary.receivers)),
        modelPanel(summary.model),
      ),
      h("div.stack", unmatchedPanel(unmatched), rejectedPanel(summary, latest)),
    );
}
