// Who is at this console.

import { get, post, remove } from "./api.js";
import { h, show } from "./dom.js";
import { button, icon } from "./parts.js";
import { sentence } from "./words.js";

/** `name` is from the sign-in. Where there is none, the browser keeps the name that was typed. */
const me = { name: null, role: null, can_sign_out: false };

export const typedName = () => localStorage.getItem("name");
export const needsName = () => !me.name && !typedName();
export const keepName = (name) => localStorage.setItem("name", name.trim());

export async function meet() {
  Object.assign(me, await get("session"));
  document.body.classList.toggle("viewer", me.role !== "operator");
}

export function badge() {
  if (!me.role) return null;
  if (!me.name) return button("rename", typedName() ?? "Your name…", {}, "plain");
  return [
    h("span", icon("person"), me.name, me.role === "viewer" && h("small", "viewer")),
    me.can_sign_out && button("signOut", "Sign out", {}, "plain"),
  ];
}

export async function signOut() {
  await remove("session", {});
}

/** The form is left alone once it is there, since somebody may be typing. */
export function showSignIn(parent, then) {
  if (parent.querySelector("form.sign-in")) return;
  const field = (label, name, type, autocomplete) =>
    h("label.field", h("span", label), h("input", { name, type, autocomplete, required: true, maxlength: 256 }));
  const error = h("p.error", { role: "alert" });
  const form = h(
    "form.panel.sign-in",
    h("h1", "Sign in"),
    field("Name", "name", "text", "username"),
    field("Password", "password", "password", "current-password"),
    error,
    h("button.primary", "Sign in"),
  );
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      await post("session", Object.fromEntries(new FormData(form)));
      then();
    } catch (refusal) {
      error.textContent = `${sentence(refusal.message)}.`;
      form.elements.password.select();
    }
  };
  show(parent, form);
  form.elements.name.focus();
}
