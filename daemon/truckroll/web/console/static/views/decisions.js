// An open decision as a card, and the nodes that wait for one.

import { h } from "../dom.js";
import { address, button, chip, chips, gauge, icon, moment, more, nodeLink, nothing, place } from "../parts.js";
import { age, clock, count, daemon, number, sentence } from "../words.js";
import { deeds, incidentLink } from "./records.js";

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
  staffing_ahead: "Agents needed later",
};
const CREWS = { on_duty: "A crew on duty is free", on_call: "Wake the crew on call", none: "No crew is free in time" };
const MEMBERS_UNFOLDED = 12;

export const kindChip = (decision) =>
  chip(decision.kind, decision.job === "generator" ? GENERATOR : KINDS[decision.kind]);

export function subject(decision) {
  if (decision.kind === "dispatch" || (decision.node && !decision.nodes)) return place(decision);
  if (decision.kind === "staffing")
    return h("b", decision.status === "resolved" ? "Call centre" : `${count(decision.agents, "agent")} needed`);
  return h("b", TOPICS[decision.topic] ?? sentence(decision.topic.replaceAll("_", " ")));
}

/** `here` is the node whose page this is. */
export function decisionActions({ decision, actions = [] }, { isBrief, here } = {}) {
  const { id, kind, node, to, acknowledged, incident = id, nodes = [] } = decision;
  const [about, dispatch] = [{ decision: id, node, to }, kind === "dispatch"];
  const later = decision.urgency === "scheduled"; // to acknowledge it says that a crew has set out
  const taker = actions.findLast((action) => action.action === "acknowledge")?.by;
  const style = dispatch && !later ? "primary" : "";
  const mayMerge = dispatch && decision.job !== "generator" && daemon.summary.open.dispatch > 1;
  const members = nodes.filter((name) => to || name !== node).sort((a, b) => (b === here) - (a === here));
  return h(
    "div.actions",
    acknowledged
      ? h("span.taken", icon("check"), taker ? `Acknowledged by ${taker}` : "Acknowledged")
      : button("acknowledge", later ? "Start now" : "Acknowledge", { ...about, later }, style),
    dispatch && button("outcome", "Close…", { ...about, job: decision.job ?? "repair" }),
    !isBrief && mayMerge && button("merge", "Merge…", about),
    !isBrief && dispatch && nodes.length > 1 && button("split", "Split…", { ...about, members }),
    !isBrief && button("note", "Note…", { incident, node, to, decision: acknowledged || later ? undefined : id }),
  );
}

/** Which crew the job needs, when one will start on it, or when it should be done. */
export function crewTime({ decision, crew_until, back_since }, isBrief = false) {
  const { urgency, start, crew, reminders, acknowledged } = decision;
  if (back_since) return h("span.due.back", "Seen back since ", moment(back_since), "; the job ends if that lasts");
  if (crew_until) return h("span.due", "Crew out until ", moment(crew_until));
  if (urgency === "scheduled") return h("span.due", start ? ["Starts ", moment(start)] : "Waits for a crew");
  if (acknowledged || decision.kind !== "dispatch") return null;
  const words = [!isBrief && "Not acknowledged", CREWS[crew], reminders && `${count(reminders, "reminder")} sent`];
  return h("span.due.urgent", words.filter(Boolean).join(" · "));
}

export const batteryTime = ({ deadline }) => deadline && h("p.due", "The battery lasts until ", moment(deadline));

function forecast({ expected_calls, low, high, roster, limit, usual_calls }, time) {
  const range = low === null ? "" : ` (${number(low)} to ${number(high)})`;
  const against = roster
    ? `and a roster of ${number(roster)} can take ${number(limit)}`
    : `against a usual ${number(usual_calls)}`;
  return `${count(expected_calls, "call")} expected ${time}${range}, ${against}`;
}

/** These stand beside the chart and the hours, so they are worded from the same figures and the same roster. */
function staffingWords({ decision, reason_time }) {
  const { next, hours, cause, easing } = daemon.summary.calls;
  if (decision.kind === "staffing")
    return [
      h("p.said", moment(reason_time), " · ", forecast(next, "in the next 30 min"), cause && `; ${cause}`),
      easing && h("small", "The need has eased since. These figures follow if that lasts."),
    ];
  const short = hours.find((hour) => hour.short);
  if (!short) return h("p.said", "The roster now covers the coming hours.");
  return h("p.said", `${count(short.agents, "agent")}: ${forecast(short, `in the hour from ${clock(short.start)}`)}`);
}

/** Words age, so each has its time in front. */
export function wording(standing) {
  const { decision, reason_time, latest_time, actions } = standing;
  const isStaffing = decision.kind === "staffing" || decision.topic === "staffing_ahead";
  const isDeed = actions?.some(({ action, time }) => time === latest_time && ["merge", "send"].includes(action));
  return [
    isStaffing ? staffingWords(standing) : h("p.said", moment(reason_time), " · ", decision.reason),
    decision.latest && !isDeed && h("p.said", moment(latest_time), " · ", decision.latest),
    deeds(actions),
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
    dispatch ? h("p.cost", h("strong", number(cost_per_hour)), h("small", "cost per hour")) : decisionActions(standing),
    h(
      "div.reason",
      wording(standing),
      crewTime(standing),
      batteryTime(decision),
      decision.severity === "critical" && h("p.due", "Critical"),
      waits && h("p.due", "The wait ends by ", moment(decision.until)),
      details.length > 0 && h("small", details.join(" · ")),
      decision.nodes && members(decision),
      decision.incident && h("small", incidentLink(decision, "The incident's log")),
    ),
    dispatch && h("footer", h("span.chance", chance), decisionActions(standing)),
  );
}

/** In place of an empty list. It is green only if nothing is wrong, and nothing could be wrong unseen. */
export function noneOpen({ states, watching, open, feeds, warnings, spans_down }, heading) {
  const waiting = watching.total + watching.together;
  const failing = feeds.filter((feed) => feed.state === "failing").length;
  const doubts = [
    waiting > 0 && `${count(waiting, "node")} in trouble with no truck`,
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

export function watchList({ items, together }) {
  const notice = more(address("incidents"), "a shared notice");
  const shared = together > 0 && h("p.nothing", `${count(together, "node")} failed together, and wait under `, notice);
  const spans = daemon.summary.spans_down.length;
  const beside = spans ? `, beside ${count(spans, "span")} down` : "";
  if (!items.length) return shared || nothing(`No other node has trouble of its own${beside}.`);
  const line = (row) =>
    h(
      "li",
      { "data-key": row.node },
      h("div", nodeLink(row.node), chips(row)),
      gauge(row.damage_probability, row.threshold),
      h("p", `${sentence(row.why)}.`),
    );
  return [h("ul.watching", items.map(line)), shared];
}
