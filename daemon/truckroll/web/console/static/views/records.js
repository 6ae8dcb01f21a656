// Outages, jobs and actions as lines, and the choice of a period.

import { h } from "../dom.js";
import { address, button, chip, moment, place } from "../parts.js";
import { RESULTS, age, count, daemon, local } from "../words.js";

export const CAUSES = {
  damage: "Damage",
  power: "Power cut",
  maintenance: "Maintenance",
  passing: "Passed by itself",
  upstream: "Upstream",
  unknown: "Cause unknown",
};
const SOURCES = { calendar: "A calendar", program: "A program" };
const LATE_REPORT_MS = 24 * 3600e3;

export const author = ({ by, source }) => by ?? SOURCES[source] ?? "Somebody";
export const incidentLink = ({ incident }, label = "Incident") =>
  incident && h("a", { href: address("log", { incident }) }, label);
export const lasted = ({ start, end }) => age(start, end ?? daemon.now);

/** An outage that lasts has not passed, whatever the model expects of it. */
export const cause = ({ cause, found, end }) =>
  found ? `${RESULTS[found][0]}, says the crew` : CAUSES[cause === "passing" && !end ? "unknown" : cause];

export const signature = ({ note, ticket }) => [
  ticket && [" ", h("span.ticket", `Ticket ${ticket}`)],
  note && [" ", h("q", note)],
];

const deed = (action) => [h("b", author(action)), ` ${action.text}`, signature(action)];

export function deeds(actions = []) {
  const line = (action) => h("li", { "data-key": action.id }, moment(action.time), " · ", deed(action));
  return actions.length > 0 && h("ul.deeds", { "aria-label": "Actions" }, actions.map(line));
}

export function outageWords(outage) {
  const { subscribers, end, partial } = outage;
  const size = `${count(subscribers, "subscriber")} out${partial ? " (not all)" : ""}`;
  return [size, end ? [" until ", moment(end), `, ${lasted(outage)}`] : h("b.still", ` for ${lasted(outage)} so far`)];
}

export function jobWords({ job, opened, acknowledged, acknowledged_by, ended, ending, found }) {
  const taker = acknowledged_by ? `${acknowledged_by} took it at ` : "taken at ";
  return [
    [`${job === "generator" ? "Generator" : "Truck"} called for at `, moment(opened)],
    acknowledged ? [`; ${taker}`, moment(acknowledged)] : `; nobody ${ended ? "took" : "has taken"} it`,
    ended && ["; ended at ", moment(ended), ": ", found ? h("b", RESULTS[found][0].toLowerCase()) : ending],
    ".",
  ];
}

export function findingButton(job) {
  const about = { node: job.node, to: job.to, decision: job.id, job: job.job };
  if (job.found) return button("outcome", "Correct…", { ...about, was: job.found });
  const isRecent = job.ended && daemon.now - Date.parse(job.ended) < LATE_REPORT_MS;
  return isRecent && !job.ending.startsWith("merged") && button("outcome", "Report…", { ...about, late: true });
}

const LINES = {
  outage: (it) => [it.start, chip("dark", ["cross", "Outage"]), [outageWords(it), ` · ${cause(it)}`]],
  job: (it) => [
    it.opened,
    chip("scheduled", ["truck", "Job"]),
    [`${count(it.subscribers, "subscriber")}, since `, moment(it.since), ". ", jobWords(it)],
    findingButton(it),
  ],
  action: (it) => [it.time, chip("notice", ["person", "Action"]), deed(it)],
};

export function logLine(entry, withIncident = true) {
  const [time, kind, words, control] = LINES[entry.kind](entry);
  return h(
    "li",
    { "data-key": entry.id },
    moment(time),
    kind,
    h("span.where", entry.node ? place(entry) : entry.decision?.startsWith("staffing") && h("b", "Call centre")),
    h("p", words),
    h("div.actions", control, withIncident && incidentLink(entry)),
  );
}

/** `presets` maps a label to a query. The form's other `fields` filter. */
export function periodForm(route, presets, shown, ...fields) {
  const { hours, since, until, before, from, ...kept } = route.query;
  const preset = ([label, query]) => {
    const isShown = ["hours", "since", "until"].every((key) => String(query[key]) === String(shown[key]));
    return h("a", { href: address(route.view, { ...kept, ...query }), "aria-current": isShown && "true" }, label);
  };
  const time = (label, name) =>
    h(
      "label.field",
      h("span", label),
      h("input", { type: "datetime-local", name, value: route.query[name], max: "2199-12-31T23:59" }),
    );
  return h(
    "form.filters",
    { "data-view": route.view, "data-key": JSON.stringify(route.query) },
    h("nav.segments", { "aria-label": "Period" }, Object.entries(presets).map(preset)),
    h("input", { type: "hidden", name: "hours", value: hours }),
    time("From", "since"),
    time("To", "until"),
    fields,
    h("button", "Show"),
  );
}

/** The address's period as the daemon takes it. */
export function periodOf({ hours, since, until }, otherwise) {
  const shown = since ? { since, until } : { hours: hours ?? otherwise, until };
  const seconds = (time) => time && `${time.slice(0, 16)}:00`;
  return [shown, { ...shown, since: seconds(since), until: seconds(until) }];
}

/** The first minute of this month, or of one so many before, on the daemon's clock. */
export function monthStart(back = 0) {
  const [year, month] = local(daemon.now).split("-").map(Number);
  return new Date(Date.UTC(year, month - 1 - back)).toISOString().slice(0, 16);
}
