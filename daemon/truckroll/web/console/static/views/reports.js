// A period in figures: its outages, availability, repeat offenders, and how well the stated odds held.

import { BASE, queryString } from "../api.js";
import { h } from "../dom.js";
import { figure, moment, nodeLink, nothing, paged, panel, place, table } from "../parts.js";
import { count, duration, number, percent, uptime } from "../words.js";
import { CAUSES, cause, incidentLink, lasted, monthStart, periodForm, periodOf } from "./records.js";

const FRESH_SECONDS = 60;
const REGIONS_SHOWN = 15;
const minutes = (value) => (value === null ? "–" : duration(60000 * value));
const share = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}%` : "–");
const OUTAGES = ["Outages", (it) => number(it.outages), "number"];
const LOST = ["Subscriber-minutes", (it) => number(it.subscriber_minutes), "number"];

function figures({ total, median_minutes: median, trucks }) {
  const found = `${number(trucks.found_damage)} of ${number(trucks.reported)} trucks`;
  return h(
    "div.figures",
    figure("Outages", number(total.outages), count(total.subscriber_minutes, "subscriber-minute")),
    figure("Availability", uptime(total.availability), "for the average subscriber"),
    ...["dispatch", "acknowledge", "repair"].map((step) =>
      figure(`Time to ${step}`, minutes(median[step]), "median, from the start"),
    ),
    figure(
      "Found damage",
      share(trucks.found_damage, trucks.reported),
      trucks.reported ? `${found}; ${percent(trucks.stated)} was stated` : "no crew has reported",
    ),
  );
}

function tallies(title, aside, columns, rows, otherwise) {
  return panel(title, h("span", aside), rows.length ? table(columns, rows, (it) => it.name) : nothing(otherwise));
}

function trust({ bands, trucks }) {
  const columns = [
    ["Sent at", (it) => `${Math.round(100 * it.low)}–${Math.round(100 * it.high)}%`, "tight"],
    ["Trucks", (it) => number(it.sent), "number"],
    ["Reported", (it) => number(it.reported), "number"],
    ["Stated", (it) => (it.reported ? percent(it.stated) : "–"), "number"],
    ["Found damage", (it) => `${number(it.found_damage)} (${share(it.found_damage, it.reported)})`, "number"],
  ];
  const hint = `If the odds can be trusted, the last two columns agree. That takes some tens of reports to show${trucks.reported < trucks.sent ? ", and a truck with no report does not count" : ""}.`;
  const body = [table(columns, bands, (it) => it.low), h("p.hint", hint)];
  return panel("What the trucks found", null, bands.length ? body : nothing("No repair truck was sent."));
}

function outageTable({ outages }) {
  const step = (heading, name) => [heading, (it) => minutes(it[`minutes_to_${name}`]), "number roomy"];
  const columns = [
    ["Start", (it) => incidentLink(it, moment(it.start)), "tight"],
    ["At", place],
    ["Lasted", (it) => (it.end ? lasted(it) : h("b.still", "still out")), "number roomy"],
    ["Subscribers", (it) => number(it.subscribers), "number roomy"],
    LOST,
    ["Cause", cause, "roomy"],
    step("To dispatch", "dispatch"),
    step("To acknowledge", "acknowledge"),
    step("To repair", "repair"),
  ];
  return outages.length ? table(columns, outages, (it) => it.id) : nothing("No outage was seen.");
}

export async function reports(route, ask) {
  const [shown, period] = periodOf(route.query, 720);
  const load = async (page) => {
    const report = await ask("report", { ...period, ...page }, FRESH_SECONDS);
    return { report, total: report.total.outages };
  };
  const { report, pager } = await paged(route, "from", 25, load);
  const csv = `${BASE}api/report${queryString({ ...period, format: "csv" })}`;
  const regions = [["Region", (it) => it.name], OUTAGES, LOST, ["Availability", (it) => uptime(it.availability), "number"]];
  const worst = report.regions.length > REGIONS_SHOWN ? `the worst ${REGIONS_SHOWN} of ${number(report.regions.length)}` : "the worst first";
  const offenders = [["Node", (it) => (it.name.includes(" ↔ ") ? it.name : nodeLink(it.name))], OUTAGES, LOST];
  return () => {
    const presets = {
      "7 days": { hours: 168 },
      "30 days": { hours: 720 },
      "This month": { since: monthStart() },
      "Last month": { since: monthStart(1), until: monthStart() },
    };
    const covered = report.since === report.until ? "nothing is on record for that time" : ["on record from ", moment(report.since), " to ", moment(report.until)];
    return [
      panel("Report", h("span", covered), periodForm(route, presets, shown)),
      figures(report),
      h(
        "div.columns",
        h(
          "div.stack",
          tallies("Availability by region", worst, regions, report.regions.slice(0, REGIONS_SHOWN), "No nodes."),
          tallies("Causes", "", [["Cause", (it) => CAUSES[it.name]], OUTAGES, LOST], report.causes, "None."),
        ),
        h(
          "div.stack",
          trust(report),
          tallies("Repeat offenders", "maintenance is left out", offenders, report.offenders, "No node was out twice."),
        ),
      ),
      panel("Outages", h("a.button", { href: csv }, "Download as CSV"), outageTable(report), pager),
    ];
  };
}
