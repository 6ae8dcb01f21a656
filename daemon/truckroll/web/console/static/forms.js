// A form in a dialog, and the fields that forms share.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { keepName, needsName, typedName } from "./people.js";
import { daemon, local, sentence } from "./words.js";

export const field = (label, input) => h("label.field", h("span", label), input);
export const withSeconds = (time) => (time.length === 16 ? `${time}:00` : time);

export function timeField(label, name, time) {
  const input = h("input", {
    type: "datetime-local",
    name,
    value: local(time),
    max: "2199-12-31T23:59",
    required: true,
  });
  return field(`${label} (${daemon.zone})`, input);
}

/** It takes whatever the search would match exactly: a name, an address, a circuit. */
export function nodeField(node, readonly = false) {
  const names = h("datalist", { id: "node-names" });
  const attributes = { name: "node", value: node, list: names.id, autocomplete: "off", maxlength: 256 };
  const input = h("input", { ...attributes, required: true, readonly });
  input.addEventListener("input", async () => {
    const typed = input.value;
    const found = await get("nodes", { q: typed, limit: 8 }).catch(() => ({ items: [] }));
    // A browser offers only the options whose value or label has the typed text in it.
    const option = (row) => h("option", { value: row.node }, row.matched?.join(" · ") ?? `found by “${typed}”`);
    if (typed === input.value) show(names, found.items.map(option));
  });
  return [field("Node", input), names];
}

export function nameField() {
  const attributes = { name: "by", value: typedName(), pattern: ".*\\S.*", maxlength: 256, autocomplete: "name" };
  return field("Your name", h("input", { ...attributes, required: true }));
}

/** A form for an action. `submit` is given its author, note and ticket, and then the other fields. */
export function askSigned(title, hint, fields, confirm, submit) {
  const text = (label, name) => field(label, h("input", { name, maxlength: 1024, autocomplete: "off" }));
  const signing = [h("div.signing", text("Note (optional)", "note"), text("Ticket", "ticket")), needsName() && nameField()];
  const seen = daemon.summary.last_action;
  return ask(title, hint, [fields, signing], confirm, ({ by, note, ticket, ...rest }) => {
    if (by) keepName(by);
    return submit({ by: typedName(), note: note.trim(), ticket: ticket.trim(), seen }, rest);
  });
}

/** It stays open, with the cause, for as long as `submit` throws. */
export function ask(title, hint, fields, confirm, submit) {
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
        error.textContent = `${sentence(refusal.message.replaceAll("`", ""))}.`;
        if (!dialog.open || !form.isConnected) resolve(Promise.reject(refusal));
      }
      busy = false;
    };
  });
}
