// What an operator can do. Each function takes a button's `about`, and resolves to a line that says what was done.

import { get, post, remove } from "./api.js";
import { h, show } from "./dom.js";
import { daemon, local, sentence, when } from "./words.js";

const HOUR = 3600e3;
const RESULTS = {
  repaired: ["Repaired", "The crew found damage and mended it."],
  no_fault: ["No fault found", "There was nothing to mend."],
  power: ["Power cut", "The site had no mains."],
  upstream: ["Upstream", "The fault is somewhere above this node."],
};

const field = (label, input) => h("label.field", h("span", label), input);
const withSeconds = (time) => (time.length === 16 ? `${time}:00` : time);

function timeField(label, name, time) {
  return field(
    `${label} (${daemon.zone})`,
    h("input", { type: "datetime-local", name, value: local(time), required: true }),
  );
}

function nodeField(node) {
  const names = h("datalist", { id: "node-names" });
  const input = h("input", {
    name: "node",
    value: node,
    list: names.id,
    required: true,
    autocomplete: "off",
    maxlength: 256,
  });
  input.addEventListener("input", async () => {
    const found = await get("nodes", { q: input.value, limit: 8 }).catch(() => ({ items: [] }));
    show(
      names,
      found.items.map((row) => h("option", { value: row.node })),
    );
  });
  return [field("Node", input), names];
}

/** A form in a dialog. It stays open, with the cause, for as long as the daemon refuses it. */
function ask(title, hint, fields, confirm, submit) {
  const dialog = document.querySelector("dialog");
  const error = h("p.error", { role: "alert" });
  const [cancel, go] = [h("button", { type: "button" }, "Back"), h("button.primary", confirm)];
  const form = h(
    "form",
    h("h2", { id: "dialog-title" }, title),
    h("p.hint", hint),
    fields,
    error,
    h("footer", cancel, go),
  );
  dialog.replaceChildren(form);
  dialog.showModal();
  cancel.onclick = () => dialog.close();
  return new Promise((resolve) => {
    let busy = false;
    dialog.onclose = () => dialog.open || busy || resolve();
    form.onsubmit = async (event) => {
      event.preventDefault();
      if (busy) return;
      busy = true;
      try {
        resolve(await submit(Object.fromEntries(new FormData(form))));
        if (form.isConnected) dialog.close();
      } catch (refusal) {
        error.textContent = `${sentence(refusal.message)}.`;
        if (!dialog.open || !form.isConnected) resolve(Promise.reject(refusal));
      }
      busy = false;
    };
  });
}

export async function acknowledge({ decision, node }) {
  await post(`decisions/${encodeURIComponent(decision)}/acknowledge`);
  return node ? `Acknowledged ${node}` : "Acknowledged";
}

export function outcome({ node, decision }) {
  const choice = ([value, [label, meaning]]) =>
    h(
      "label.choice",
      h("input", { type: "radio", name: "result", value, required: true }),
      h("b", label),
      h("span", meaning),
    );
  const choices = h("fieldset", { "aria-label": "What the crew found" }, Object.entries(RESULTS).map(choice));
  const hint = `${decision ? "This closes the dispatch. " : ""}The model learns from the answer.`;
  return ask(
    `What did the crew find at ${node}?`,
    hint,
    choices,
    decision ? "Close dispatch" : "Report",
    async ({ result }) => {
      await post("outcomes", { node, decision, result });
      return `${node}: ${RESULTS[result][0].toLowerCase()}`;
    },
  );
}

export function maintenance({ node }) {
  const fields = [
    nodeField(node),
    h("div.pair", timeField("Start", "start", daemon.now), timeField("End", "end", daemon.now + 2 * HOUR)),
    field("Title (optional)", h("input", { name: "title", maxlength: 1024, autocomplete: "off" })),
  ];
  const hint = "Darkness at the node or below it is then put down to the work, unless it outlasts the window.";
  const id = `console-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(16)}`; // so that a retry adds no second one
  return ask("Enter a maintenance window", hint, fields, "Enter window", async ({ node, start, end, title }) => {
    const window = await post("maintenance", {
      id,
      node: node.trim(),
      start: withSeconds(start),
      end: withSeconds(end),
      title,
    });
    return `Maintenance at ${window.node} from ${when(window.start)} to ${when(window.end)}`;
  });
}

export function cancelMaintenance({ id, node }) {
  return ask(
    `Cancel the maintenance at ${node}?`,
    "Darkness there will count as a fault again.",
    [],
    "Cancel the window",
    async () => {
      await remove("maintenance", { id });
      return `Cancelled the maintenance at ${node}`;
    },
  );
}

export function mute({ node }) {
  const hint = "Until then no new truck goes to the node or anything below it. Open dispatches stay open.";
  const fields = [nodeField(node), timeField("Until", "until", daemon.now + 4 * HOUR)];
  return ask("Mute a node", hint, fields, "Mute", async ({ node, until }) => {
    const done = await post("mutes", { node: node.trim(), until: withSeconds(until) });
    return `Muted ${done.node} until ${when(done.until)}`;
  });
}

export async function unmute({ node }) {
  await remove("mutes", { node });
  return `Lifted the mute on ${node}`;
}
