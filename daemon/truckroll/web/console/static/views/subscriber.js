// The call centre's question: is this subscriber in a known outage, and is a crew on it?

import { h } from "../dom.js";
import { icon, moment, nodeLink, place } from "../parts.js";
import { age, count, number } from "../words.js";
import { cause, incidentLink, lasted } from "./records.js";

function crew({ dispatch, crew_on_it }) {
  if (crew_on_it) return "A crew is on it.";
  if (!dispatch) return "No crew has been sent yet.";
  if (dispatch.urgency !== "scheduled") return "A crew has been called for, and has yet to take the job.";
  return dispatch.start ? ["A crew is scheduled for about ", moment(dispatch.start), "."] : "The job waits for a crew.";
}

function answer(found) {
  const { outage, dispatch } = found;
  if (!outage && dispatch) return h("p", "No outage is known, but a fault is suspected at ", place(dispatch), ". ", crew(found));
  if (!outage) return h("p", "No outage is known.");
  const who = outage.partial ? `May be among ${count(outage.subscribers, "subscriber")} who are out` : "In an outage";
  return [
    h("p", `${who} since `, moment(outage.start), ` (${age(outage.start)}). `, crew(found)),
    h("small", "At ", place(outage), ` · ${number(outage.subscribers)} out · ${cause(outage)} · `, incidentLink(outage)),
  ];
}

export function subscriberCard(found) {
  const past = (it, i) => [i > 0 && ", ", moment(it.start), ` for ${lasted(it)}`];
  return h(
    "section.verdict",
    { class: found.outage ? "sent" : "", "aria-label": "Subscriber" },
    icon("phone"),
    h(
      "div",
      found.error
        ? h("p", found.error)
        : [
            h("h2", `Account ${found.account}, on `, nodeLink(found.node)),
            answer(found),
            h("small", "In the last 30 days: ", found.earlier.length ? found.earlier.map(past) : "no other outage", "."),
          ],
    ),
  );
}
