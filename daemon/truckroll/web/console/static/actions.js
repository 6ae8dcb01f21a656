// What an operator can do. Each function takes a button's `about`, and resolves to a line that says what was done.

import { get, post, remove } from "./api.js";
import { h } from "./dom.js";
import { ask, askSigned, field, nameField, nodeField, timeField, withSeconds } from "./forms.js";
import { keepName, needsName, typedName } from "./people.js";
import { RESULTS, count, daemon, duration, instant, local, number, site, when } from "./words.js";

export { signOut } from "./people.js";

const HOUR = 3600e3;
const FURTHEST_START = 183 * 24 * HOUR; // anything later is far more often a slip in the year

const stretch = ({ start, end }) => `from ${when(start)} to ${when(end)}`;
// All that the form saw, so that the daemon can refuse if a colleague has changed it.
const asSeen = ({ id, node, start, end, title }) => ({ id, node, start, end, title });
const choice = (name, value, label, meaning) =>
  h("label.choice", h("input", { type: "radio", name, value, required: true }), h("b", label), h("span", meaning));
const acknowledgement = (decision, signature) =>
  post(`decisions/${encodeURIComponent(decision)}/acknowledge`, signature);

export function rename() {
  const hint = "It is recorded with what you do. This browser remembers it.";
  return ask("What is your name?", hint, nameField(), "Save", ({ by }) => keepName(by));
}

async function crewWarning() {
  const { on_duty, on_call, out } = (await get("summary")).jobs;
  if (out.length < on_duty) return null;
  const roster = `${count(on_duty, "crew")} on duty, ${number(on_call)} on call and ${number(out.length)} out`;
  return out.length < on_duty + on_call
    ? `No crew on duty is free (${roster}). Starting now means waking a crew on call.`
    : `No crew is free (${roster}). Start it only if you have found another.`;
}

export async function acknowledge({ decision, later, ...about }) {
  const done = about.node ? `Acknowledged ${site(about)}` : "Acknowledged";
  const warning = later && (await crewWarning());
  const send = (signature) => acknowledgement(decision, signature).then(() => done);
  if (warning) return askSigned(`Start the job at ${site(about)} now?`, warning, [], "Start all the same", send);
  if (!needsName()) return send({ by: typedName() });
  return askSigned(about.node ? `Acknowledge ${site(about)}?` : "Acknowledge?", "", [], "Acknowledge", send);
}

/** With `decision`, which nobody has acknowledged, the note can do that too. */
export function note({ incident, decision, ...about }) {
  const also = decision && h("label.tick", h("input", { type: "checkbox", name: "takes" }), "Acknowledge it too");
  const title = about.node ? `A note on ${site(about)}` : "A note on the incident";
  return askSigned(title, "Colleagues and receivers will see it.", also, "Add the note", async (signature, { takes }) => {
    await (takes ? acknowledgement(decision, signature) : post("notes", { incident, node: about.node, ...signature }));
    return takes ? "Acknowledged, with the note" : "Added the note";
  });
}

/** `was` is the result that a correction replaces, and `corrects` its report, where that closed no job. */
export function outcome({ node, to, decision, job, was, corrects, late }) {
  const results = Object.entries(RESULTS).filter(([result]) => result !== "generator_placed" || job !== "repair");
  const options = results.map(([result, words]) => choice("result", result, ...words));
  const [closes, correcting] = [Boolean(decision && !was && !late), Boolean(was || corrects)];
  const judgesDamage = job !== "generator" && !correcting;
  const hint = [
    closes && "This closes the dispatch. ",
    correcting && "This replaces the report, which keeps its time. ",
    judgesDamage && "The model learns from the answer. ",
    judgesDamage &&
      daemon.summary.hold_hours > 0 &&
      `New trucks to the node may then be held for up to ${duration(daemon.summary.hold_hours * HOUR)}; its page shows the hold, and can lift it.`,
  ];
  const [where, choices] = [site({ node, to }), h("fieldset", { "aria-label": "What the crew found" }, options)];
  const confirm = closes ? "Close dispatch" : "Report";
  return askSigned(`What did the crew find at ${where}?`, hint, choices, confirm, async (signature, { result }) => {
    await post("outcomes", { node, decision, result, was, corrects, closes, ...signature });
    return `${where}: ${RESULTS[result][0].toLowerCase()}`;
  });
}

export async function merge({ decision, ...about }) {
  const open = await get("decisions", { kind: "dispatch", status: "open", limit: 10000 });
  const mine = open.find((job) => job.id === decision) ?? {};
  const apart = (job) => (job.incident === mine.incident ? -1 : Math.abs(Date.parse(job.since) - Date.parse(mine.since)));
  const others = open.filter((job) => job.id !== decision && job.job !== "generator");
  if (!others.length) throw Object.assign(new Error("no other repair job is open"), { status: 409 });
  const option = (job) =>
    h("option", { value: job.id }, `${site(job)} · since ${when(job.since)} · ${count(job.subscribers, "subscriber")}`);
  const options = others.sort((a, b) => apart(a) - apart(b)).map(option);
  const hint = "For two jobs that one truck will mend. This one ends, and the other takes over its nodes.";
  const into = field("Into the job at", h("select", { name: "into" }, options));
  return askSigned(`Merge the job at ${site(about)}?`, hint, into, "Merge", async (signature, { into }) => {
    await post("merges", { decision, into, ...signature });
    return `Merged ${site(about)} into ${site(others.find((job) => job.id === into))}`;
  });
}

export function send({ node }) {
  const hint = "This opens a dispatch and tells the receivers, whatever the odds and any hold.";
  return askSigned(`Send a truck to ${node} now?`, hint, [], "Send the truck", async (signature) => {
    await post("dispatches", { node, decision: null, ...signature });
    return `Sent a truck to ${node}`;
  });
}

export function split({ decision, members, ...about }) {
  const hint = "For a node with a fault of its own. It leaves this job, and gets one for now.";
  const which = field("Node", h("select", { name: "node" }, members.map((name) => h("option", { value: name }, name))));
  return askSigned(`Split a node off the job at ${site(about)}?`, hint, which, "Split off", async (signature, { node }) => {
    await post("dispatches", { node, decision, ...signature });
    return `${node} has a job of its own`;
  });
}

export function retire({ node, below }) {
  const hint = [
    "For a node that is gone, or has lost subscribers or level for good. Its jobs and outages end",
    below ? `, as do those of the ${count(below, "node")} below it. ` : ". ",
    "What it has shown is forgotten, and what it shows next is its usual. This cannot be undone.",
  ];
  return askSigned(`Retire ${node}?`, hint, [], "Retire the node", async (signature) => {
    await post("retirements", { node, ...signature });
    return `Retired ${node}`;
  });
}

export function lift(about) {
  const hint = "A truck that is due then goes at once.";
  return askSigned(`Lift the hold on ${site(about)}?`, hint, [], "Lift the hold", async (signature) => {
    await remove("holds", { node: about.node, ...signature });
    return `Lifted the hold on ${site(about)}`;
  });
}

function windowTimes(start, end) {
  const [pair, length] = [h("div.pair", timeField("Start", "start", start), timeField("End", "end", end)), h("p.hint")];
  const [from, to] = pair.querySelectorAll("input");
  let lasts;
  const measure = () => {
    const typed = instant(to.value) - instant(from.value);
    const isLong = typed > daemon.summary.longest_window_hours * HOUR;
    if (typed > 0) lasts = typed;
    length.className = isLong ? "hint caution" : "hint";
    length.textContent = typed > 0 ? `It lasts ${duration(typed)}.` : "";
    if (isLong) length.append(` A window of over ${daemon.summary.longest_window_hours} hours holds no truck; a mute does.`);
  };
  from.addEventListener("input", () => {
    if (from.value && from.validity.valid) to.value = local(instant(from.value) + lasts);
    measure();
  });
  to.addEventListener("input", measure);
  measure();
  return [pair, length];
}

/** Changes `old`, or without it enters a new window. */
export function maintenance({ node, old }) {
  const fields = [
    nodeField(node),
    windowTimes(old?.start ?? daemon.now, old?.end ?? daemon.now + 2 * HOUR),
    field("Title (optional)", h("input", { name: "title", value: old?.title, maxlength: 1024, autocomplete: "off" })),
  ];
  const hint = "Darkness at the node or below it is then put down to the work, unless it outlasts the window.";
  // Made here, so that a retry adds no second window.
  const id = old?.id ?? `console-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(16)}`;
  const replaces = old && { ...asSeen(old), title: old.title ?? "" };
  const [title, confirm] = old ? ["Change the window", "Save"] : ["Enter a maintenance window", "Enter window"];
  return askSigned(title, hint, fields, confirm, async (signature, { node, start, end, title }) => {
    const ahead = instant(start) - daemon.now;
    if (ahead > FURTHEST_START && start !== (old && local(old.start)))
      throw new Error(`the start is ${duration(ahead)} away, and half a year is the limit; check the year`);
    const times = { start: withSeconds(start), end: withSeconds(end) };
    const window = await post("maintenance", { id, replaces, node: node.trim(), title, ...times, ...signature });
    return `Maintenance at ${window.node} ${stretch(window)}`;
  });
}

export function cancelMaintenance({ node, old }) {
  const hint = `${old.title ? `“${old.title}”` : "The window"} ${stretch(old)} goes. Darkness there will count as a fault again.`;
  return askSigned(`Cancel the maintenance at ${node}?`, hint, [], "Cancel the window", async (signature) => {
    await remove("maintenance", { ...asSeen(old), ...signature });
    return `Cancelled the maintenance at ${node} ${stretch(old)}`;
  });
}

/** With `was`, the end that it has, it changes the node's mute. Only then may it shorten one. */
export function mute({ node, was }) {
  const hint = "Until then no new truck goes to the node or anything below it. Open dispatches stay open.";
  const fields = [nodeField(node, Boolean(was)), timeField("Until", "until", was ?? daemon.now + 4 * HOUR)];
  return askSigned(was ? "Change the mute" : "Mute a node", hint, fields, "Mute", async (signature, typed) => {
    const done = await post("mutes", { node: typed.node.trim(), until: withSeconds(typed.until), was, ...signature });
    return `Muted ${done.node} until ${when(done.until)}`;
  });
}

export function unmute({ node, was, under }) {
  const still = under && `${node} stays muted through ${under.node}, until ${when(under.until)}.`;
  const hint = still || "A truck that is due then goes at once.";
  return askSigned(`Unmute ${node}?`, hint, [], "Unmute", async (signature) => {
    await remove("mutes", { node, was, ...signature });
    return `Lifted the mute on ${node}${still ? `. ${still}` : ""}`;
  });
}
