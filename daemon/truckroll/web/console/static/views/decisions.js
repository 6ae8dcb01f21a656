// An open decision as a card, and the nodes that wait for one.

import { h } from "../dom.js";
import { button, chip, chips, gauge, icon, moment, nodeLink, nothing } from "../parts.js";
import { age, count, daemon, number, sentence } from "../words.js";

export const KINDS = { dispatch: ["truck", "Dispatch"], staffing: ["phone", "Staffing"], notice: ["info", "Notice"] };
const GENERATOR = ["plug", "Generator"];
const TOPICS = {
  common_cause: "Many failed together",
  never_answered: "Targets that never answer",
  no_pings: "No ping results",
  mains: "Mains lost",
  storm: "Trouble in a storm",
  muted: "Trouble under a mute",
  maintenance: "Trouble during maintenance",
  prober: "The prober may be cut off",
  internet: "The Internet ping has no answer",
  counts: "Subscriber counts in doubt",
  no_calls: "No calls",
  feed: "A feed has failed",
};
const MEMBERS_UNFOLDED = 12;

export const kindChip = (decision) =>
  chip(decision.kind, decision.job === "generator" ? GENERATOR : KINDS[decision.kind]);

export function subject(decision) {
  if (decision.to) return h("span", nodeLink(decision.node), " ↔ ", nodeLink(decision.to));
  if (decision.kind === "dispatch" || (decision.node && !decision.nodes)) return nodeLink(decision.node);
  if (decision.kind === "staffing")
    return h("b", decision.status === "resolved" ? "Call centre" : `${count(decision.agents, "agent")} needed`);
  return h("b", TOPICS[decision.topic] ?? sentence(decision.topic.replaceAll("_", " ")));
}

export function decisionActions(decision) {
  const about = { decision: decision.id, node: decision.node };
  const later = decision.urgency === "scheduled"; // to acknowledge it says that a crew has set out
  return h(
    "div.actions",
    decision.acknowledged
      ? h("span.taken", icon("check"), "Acknowledged")
      : button(
          "acknowledge",
          later ? "Start now" : "Acknowledge",
          about,
          decision.kind === "dispatch" && !later ? "primary" : "",
        ),
    decision.kind === "dispatch" && button("outcome", "Close…", { ...about, job: decision.job ?? "repair" }),
  );
}

/** When a crew will start on the job, or should be done with it. */
export function crewTime({ decision, crew_until }) {
  if (crew_until) return h("span.due", "Crew out until ", moment(crew_until));
  return (
    decision.urgency === "scheduled" &&
    h("span.due", decision.start ? ["Starts ", moment(decision.start)] : "Waits for a crew")
  );
}

export const batteryTime = ({ deadline }) => deadline && h("p.due", "The battery lasts until ", moment(deadline));

/** Words age, so each has its time in front. */
export function wording({ decision, reason_time, latest_time }) {
  return [
    h("p.said", moment(reason_time), " · ", decision.reason),
    decision.latest && h("p.said", moment(latest_time), " · ", decision.latest),
  ];
}

function members({ nodes }) {
  const list = (names) =>
    h(
      "ul.members",
      { "aria-label": "Nodes" },
      names.map((name) => h("li", nodeLink(name))),
    );
  const rest = nodes.slice(MEMBERS_UNFOLDED);
  return [
    list(nodes.slice(0, MEMBERS_UNFOLDED)),
    rest.length > 0 && h("details", h("summary", `${number(rest.length)} more`), list(rest)),
  ];
}

export function card(standing) {
  const { decision, damage_probability, cost_per_hour = 0, opened } = standing;
  const [dispatch, since] = [decision.kind === "dispatch", decision.since ?? opened];
  const details = Object.entries(decision.details ?? {}).map(([name, value]) => `${name}: ${value}`);
  const chance = damage_probability !== undefined && ["Damage", gauge(damage_probability, decision.threshold)];
  const waits = Date.parse(decision.until) > daemon.now;
  return h(
    "article.decision",
    {
      class: `${decision.kind} ${decision.acknowledged || decision.urgency === "scheduled" ? "" : "new"}`,
      "data-key": decision.id,
    },
    h("h3", kindChip(decision), subject(decision), h("small", "since ", moment(since), ` · ${age(since)}`)),
    dispatch ? h("p.cost", h("strong", number(cost_per_hour)), h("small", "cost per hour")) : decisionActions(decision),
    h(
      "div.reason",
      wording(standing),
      crewTime(standing),
      batteryTime(decision),
      decision.severity === "critical" && h("p.due", "Critical"),
      waits && h("p.due", "The wait ends by ", moment(decision.until)),
      details.length > 0 && h("small", details.join(" · ")),
      decision.nodes && members(decision),
    ),
    dispatch && h("footer", h("span.chance", chance), decisionActions(decision)),
  );
}

/** In place of an empty list. It is green only if nothing is wrong, and nothing could be wrong unseen. */
export function noneOpen({ states, watching, open, feeds, warnings, spans_down }, heading) {
  const failing = feeds.filter((feed) => feed.state === "failing").length;
  const doubts = [
    watching.total > 0 && `${count(watching.total, "node")} in trouble with no truck`,
    states.stale + states.last_seen_dark > 0 && `${count(states.stale + states.last_seen_dark, "node")} out of sight`,
    spans_down.length > 0 && `${count(spans_down.length, "span")} down`,
    open.notice > 0 && `${count(open.notice, "notice")} open`,
    failing > 0 && `${count(failing, "feed")} failing`,
    warnings.length > 0 && "a warning above",
  ].filter(Boolean);
  if (!doubts.length && states.dark > 0) doubts.push(`${count(states.dark, "node")} dark`);
  if (!doubts.length && !states.healthy) doubts.push("no node is known to be healthy");
  return doubts.length
    ? h("p.calm.doubtful", icon("bang"), h("b", heading), `Not all clear: ${doubts.join(", ")}.`)
    : h("p.calm", icon("check"), h("b", heading), "No truck is needed.");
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
