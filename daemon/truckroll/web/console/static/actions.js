// What an operator can do. Each function takes a button's `about`, and resolves to a line that says what was done.

import { post, remove } from "./api.js";
import { h } from "./dom.js";
import { ask, field, nodeField, timeField, withSeconds } from "./forms.js";
import { RESULTS, count, daemon, duration, local, when } from "./words.js";

const HOUR = 3600e3;
const FURTHEST_START = 183 * 24 * HOUR; // anything later is far more often a slip in the year

// A field's time has no zone. Read as UTC, two of them can be subtracted whatever the browser's zone is.
const asTyped = (text) => Date.parse(`${withSeconds(text)}Z`);
const stretch = ({ start, end }) => `from ${when(start)} to ${when(end)}`;
const whichWindow = ({ id, node, start, end }) => (id === null ? { node, start, end } : { id });

export async function acknowledge({ decision, node }) {
  await post(`decisions/${encodeURIComponent(decision)}/acknowledge`);
  return node ? `Acknowledged ${node}` : "Acknowledged";
}

export function outcome({ node, decision, job, correcting }) {
  const choice = ([value, [label, meaning]]) =>
    h(
      "label.choice",
      h("input", { type: "radio", name: "result", value, required: true }),
      h("b", label),
      h("span", meaning),
    );
  const results = Object.entries(RESULTS).filter(([result]) => result !== "generator_placed" || job !== "repair");
  const choices = h("fieldset", { "aria-label": "What the crew found" }, results.map(choice));
  const judgesDamage = job !== "generator";
  const hint = [
    decision && "This closes the dispatch. ",
    correcting && "This replaces the last report. ",
    judgesDamage && "The model learns from the answer. ",
    judgesDamage &&
      daemon.holdHours > 0 &&
      `New trucks to the node may then be held for up to ${duration(daemon.holdHours * HOUR)}; its page shows the hold, and can lift it.`,
  ];
  const confirm = decision ? "Close dispatch" : "Report";
  return ask(`What did the crew find at ${node}?`, hint, choices, confirm, async ({ result }) => {
    await post("outcomes", { node, decision, result });
    return `${node}: ${RESULTS[result][0].toLowerCase()}`;
  });
}

export function send({ node }) {
  const hint = "This opens a dispatch and tells the receivers, whatever the odds and any hold.";
  return ask(`Send a truck to ${node} now?`, hint, [], "Send the truck", async () => {
    await post("dispatches", { node });
    return `Sent a truck to ${node}`;
  });
}

export function retire({ node, below }) {
  const hint = [
    "For a node that is gone, or has lost subscribers or level for good. Its jobs and outages end",
    below ? `, as do those of the ${count(below, "node")} below it. ` : ". ",
    "What it has shown is forgotten, and what it shows next is its usual. This cannot be undone.",
  ];
  return ask(`Retire ${node}?`, hint, [], "Retire the node", async () => {
    await post("retirements", { node });
    return `Retired ${node}`;
  });
}

export async function lift({ node }) {
  await remove("holds", { node });
  return `Lifted the hold on ${node}`;
}

function windowTimes(start, end) {
  const [pair, length] = [h("div.pair", timeField("Start", "start", start), timeField("End", "end", end)), h("p.hint")];
  const [from, to] = pair.querySelectorAll("input");
  let lasts;
  const measure = () => {
    const typed = asTyped(to.value) - asTyped(from.value);
    if (typed > 0) lasts = typed;
    length.textContent = typed > 0 ? `It lasts ${duration(typed)}.` : "";
  };
  from.addEventListener("input", () => {
    if (from.value && from.validity.valid) to.value = new Date(asTyped(from.value) + lasts).toISOString().slice(0, 16);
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
  const replaces = old?.id === null ? whichWindow(old) : undefined;
  const [title, confirm] = old ? ["Change the window", "Save"] : ["Enter a maintenance window", "Enter window"];
  return ask(title, hint, fields, confirm, async ({ node, start, end, title }) => {
    const ahead = asTyped(start) - asTyped(local(daemon.now));
    if (ahead > FURTHEST_START && start !== (old && local(old.start)))
      throw new Error(`the start is ${duration(ahead)} away, and half a year is the limit; check the year`);
    const times = { start: withSeconds(start), end: withSeconds(end) };
    const window = await post("maintenance", { id, replaces, node: node.trim(), title, ...times });
    return `Maintenance at ${window.node} ${stretch(window)}`;
  });
}

export function cancelMaintenance({ node, old }) {
  const hint = `${old.title ? `“${old.title}”` : "The window"} ${stretch(old)} goes. Darkness there will count as a fault again.`;
  return ask(`Cancel the maintenance at ${node}?`, hint, [], "Cancel the window", async () => {
    await remove("maintenance", whichWindow(old));
    return `Cancelled the maintenance at ${node} ${stretch(old)}`;
  });
}

/** With `until` it changes the node's mute, and only then may it shorten one. */
export function mute({ node, until }) {
  const shorten = Boolean(until);
  const hint = "Until then no new truck goes to the node or anything below it. Open dispatches stay open.";
  const fields = [nodeField(node, shorten), timeField("Until", "until", until ?? daemon.now + 4 * HOUR)];
  return ask(shorten ? "Change the mute" : "Mute a node", hint, fields, "Mute", async ({ node, until }) => {
    const done = await post("mutes", { node: node.trim(), until: withSeconds(until), shorten });
    return `Muted ${done.node} until ${when(done.until)}`;
  });
}

export async function unmute({ node }) {
  await remove("mutes", { node });
  return `Lifted the mute on ${node}`;
}
