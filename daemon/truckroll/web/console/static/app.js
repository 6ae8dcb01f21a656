// Keeps the page in step with the address and with the daemon.

import * as actions from "./actions.js";
import { Refusal, get } from "./api.js";
import { redrawCharts } from "./chart.js";
import { h, show } from "./dom.js";
import { address, icon, more } from "./parts.js";
import { badge, meet, showSignIn } from "./people.js";
import { incidents } from "./views/incidents.js";
import { log } from "./views/log.js";
import { maintenance } from "./views/maintenance.js";
import { moveAmongTiles } from "./views/map.js";
import { network } from "./views/network.js";
import { node } from "./views/node.js";
import { overview } from "./views/overview.js";
import { reports } from "./views/reports.js";
import { system } from "./views/system.js";
import { clock, daemon, duration, sentence, when, zoneName } from "./words.js";

const REFRESH_MS = 2000;
const TYPING_MS = 150;
const TOAST_MS = 6000;
// A view takes the route and a way to ask the daemon, and resolves to a function from the summary to elements.
const VIEWS = { "": overview, incidents, network, node, maintenance, log, reports, system };

const PARTS = ["main", "#banners", "#pulse", "#me", "#toast", "#search input"];
const [main, banners, pulse, who, toast, search] = PARTS.map((selector) => document.querySelector(selector));
const timers = {};
let latestRound = 0;
let heardAt;
let placeShown;
// A view arrives after its address, too late for the browser to restore the scroll, so that is kept here.
const scrolledTo = new Map();
let entry; // of the browser's history
let arriving;

function later(name, work, delay) {
  clearTimeout(timers[name]);
  timers[name] = setTimeout(work, delay);
}

function currentRoute() {
  const [view, query] = location.hash.slice(2).split(/\?(.*)/s);
  return { view: Object.hasOwn(VIEWS, view) ? view : "", query: Object.fromEntries(new URLSearchParams(query)) };
}

async function refresh(shared = false) {
  clearTimeout(timers.refresh);
  const [round, route] = [++latestRound, currentRoute()];
  const ask = (path, query, seconds = REFRESH_MS / 1000) => get(path, query, shared ? seconds : 0);
  try {
    await meet();
    const [summary, draw] = await Promise.all([ask("summary"), VIEWS[route.view](route, ask).catch(explainRefusal)]);
    if (round === latestRound) showLive(route, summary, draw);
  } catch (error) {
    if (round === latestRound) (error.wantsSignIn ? showSignedOut : showLost)(error);
    if (!(error instanceof Refusal)) throw error;
  } finally {
    if (round === latestRound) later("refresh", () => refresh(true), document.hidden ? 10 * REFRESH_MS : REFRESH_MS);
  }
}

function explainRefusal(error) {
  if (error.status !== 404 && error.status !== 400) throw error;
  return () =>
    h(
      "div.blank",
      h("h1", sentence(error.message.replaceAll("`", ""))),
      more(address("network"), "Browse the network"),
    );
}

function showLive(route, summary, draw) {
  Object.assign(daemon, { now: Date.parse(summary.time), zone: summary.timezone, summary });
  show(who, badge());
  heardAt = Date.now();
  document.body.classList.remove("lost", "signed-out");
  document.title = `${summary.unacknowledged ? `(${summary.unacknowledged}) ` : ""}${titleOf(route)} · truckroll`;
  show(pulse, h("i.dot"), "Live", h("time", clock(daemon.now), " ", h("small", zoneName())));
  show(
    banners,
    summary.warnings.map((warning) => h("p.banner", icon("warning"), warning)),
  );
  const place = JSON.stringify([route.view, route.query.node, route.query.under, route.query.incident]);
  show(main, h("div.view", { "data-key": place }, draw(summary)));
  if (arriving) scrollTo(0, scrolledTo.get(entry) ?? (place === placeShown ? scrollY : 0));
  [placeShown, arriving] = [place, false];
}

function titleOf({ view, query }) {
  if (view === "log") return query.incident ? "Incident" : "Log";
  return query.node ?? (query.q ? `Search for ${query.q}` : (query.under ?? sentence(view || "overview")));
}

function showSignedOut() {
  document.body.classList.remove("lost");
  document.body.classList.add("signed-out");
  document.title = "Sign in · truckroll";
  document.querySelector("dialog").close();
  show(banners);
  showSignIn(main, refresh);
}

function showLost(error) {
  const refused = error.status === 401 || error.status === 403;
  const title = refused ? "The daemon refuses this console." : "Lost the daemon.";
  const cause = refused
    ? "Reload the page to sign in again."
    : `${error.status ? `${sentence(error.message)}. ` : ""}Trying again.`;
  const stale = heardAt && ` What you see is from ${when(daemon.now)}, ${duration(Date.now() - heardAt)} ago.`;
  document.body.classList.add("lost");
  document.title = "No connection: truckroll";
  show(pulse, icon("cross"), "Offline");
  show(banners, h("p.banner.grave", icon("warning"), h("span", h("b", title), " ", cause, stale)));
}

function follow() {
  const { view, query } = currentRoute();
  if (!arriving) scrolledTo.set(entry, scrollY);
  if (!history.state) history.replaceState(Math.random(), "");
  [entry, arriving] = [history.state, true];
  if (document.activeElement !== search) clearTimeout(timers.typing);
  document.querySelector("dialog").close();
  for (const link of document.querySelectorAll(".bar nav a")) {
    link.ariaCurrent = link.hash === address(view === "node" ? "network" : view) ? "page" : null;
  }
  if (document.activeElement !== search) search.value = (view === "network" && query.q) || "";
  refresh();
}

function tell(text, tone) {
  show(toast, h("p", { class: tone }, icon(tone === "failing" ? "warning" : "check"), text));
  later("toast", () => show(toast), TOAST_MS);
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
  redrawCharts();
}

function find() {
  clearTimeout(timers.typing);
  const target = address("network", { q: search.value.trim() });
  if (currentRoute().view === "network" && currentRoute().query.q) location.replace(target);
  else location.hash = target;
}

document.addEventListener("click", async (event) => {
  const { action, about } = event.target.closest("[data-action]")?.dataset ?? {};
  if (action === "skip") main.focus();
  if (action === "theme") switchTheme();
  // By a double click's second half, another row's button may be under the pointer.
  if (!about || event.detail > 1) return;
  try {
    const done = await actions[action](JSON.parse(about));
    if (done) tell(done, "ok");
  } catch (error) {
    tell(`${error.status ? "Not done" : "Not confirmed"}: ${error.message}`, "failing");
  }
  refresh();
});

main.addEventListener("submit", (event) => {
  const { view } = event.target.dataset;
  if (!view) return;
  event.preventDefault();
  const { hours, ...typed } = Object.fromEntries([...new FormData(event.target)].map(([key, text]) => [key, text.trim()]));
  location.hash = address(view, typed.since ? typed : { hours, ...typed });
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.closest("input, select, dialog")) {
    event.preventDefault();
    search.focus();
    search.select();
  }
  moveAmongTiles(event);
});

search.addEventListener("blur", () => clearTimeout(timers.typing));
search.addEventListener("input", () => later("typing", find, TYPING_MS));
search.form.addEventListener("submit", async (event) => {
  event.preventDefault();
  find();
  main.focus();
  const [wanted, searching] = [search.value.trim(), location.hash];
  const { items } = await get("nodes", { q: wanted, limit: 2 }).catch(() => ({ items: [] }));
  const isSubscriber = daemon.summary?.has_subscribers && (await get("subscriber", { q: wanted }).catch(() => false));
  const meant = !isSubscriber && (items.length === 1 || (items[0]?.exact && !items[1].exact));
  const movedOn = location.hash !== searching || search.value.trim() !== wanted;
  if (wanted && meant && !movedOn) location.hash = address("node", { node: items[0].node });
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redrawCharts);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
history.scrollRestoration = "manual";
addEventListener("hashchange", follow);
follow();
