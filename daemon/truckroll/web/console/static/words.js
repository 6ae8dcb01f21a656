// Numbers and times as people read them. Times are in the daemon's zone, as they are in its reasons.

export const daemon = { now: Date.now(), zone: "UTC", summary: null };

const formats = new Map();

function parts(time) {
  if (!formats.has(daemon.zone)) {
    const two = "2-digit";
    const fields = { year: "numeric", month: two, day: two, hour: two, minute: two, timeZoneName: "short" };
    formats.set(daemon.zone, new Intl.DateTimeFormat("en-US", { ...fields, hourCycle: "h23", timeZone: daemon.zone }));
  }
  return Object.fromEntries(
    formats
      .get(daemon.zone)
      .formatToParts(new Date(time))
      .map((part) => [part.type, part.value]),
  );
}

const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");

/** As a datetime-local field holds it. */
export function local(time) {
  const { year, month, day, hour, minute } = parts(time);
  return `${year}-${month}-${day}T${hour}:${minute}`;
}

/** The reverse of `local`, or NaN. The zone's offset is tried twice, since it may change in between. */
export function instant(typed) {
  const onTheWall = Date.parse(`${typed.slice(0, 16)}Z`);
  const nearer = (guess) => guess + onTheWall - Date.parse(`${local(guess)}Z`);
  return Number.isNaN(onTheWall) ? NaN : nearer(nearer(onTheWall));
}

export const clock = (time) => local(time).slice(11);
export const zoneName = () => parts(daemon.now).timeZoneName;

/** With the date, unless it is today, and the year, unless it is this one. */
export function when(time) {
  const { year, month, day } = parts(time);
  if (local(time).slice(0, 10) === local(daemon.now).slice(0, 10)) return clock(time);
  const date = `${Number(day)} ${MONTHS[month - 1]}`;
  return `${date}${year === parts(daemon.now).year ? "" : ` ${year}`} ${clock(time)}`;
}

export function duration(milliseconds) {
  const total = Math.max(1, Math.round(milliseconds / 60000));
  const [hours, minutes] = [Math.floor(total / 60), total % 60];
  if (hours >= 48) return count(hours / 24, "day");
  return [hours && `${hours} h`, minutes && `${minutes} min`].filter(Boolean).join(" ");
}

const wholeMinutes = (time) => 60000 * Math.floor(new Date(time) / 60000);
/** The difference between the two times as they are shown, which is without their seconds. */
export const age = (time, until = daemon.now) => duration(wholeMinutes(until) - wholeMinutes(time));
export const number = (value) => Math.round(value).toLocaleString("en-US");
export const count = (value, noun) => `${number(value)} ${noun}${Math.round(value) === 1 ? "" : "s"}`;
/** A name such as hub-1 keeps its case. */
export const sentence = (text) => text.replace(/^[a-z](?=[a-z']*([ ,:;]|$))/, (first) => first.toUpperCase());

export const site = ({ node, to }) => (to ? `${node} ↔ ${to}` : node);

/** Rounded down, so that only a time with no outage shows as 100%. */
export function uptime(share) {
  return share === null ? "–" : share === 1 ? "100%" : `${(Math.floor(1e5 * share) / 1e3).toFixed(3)}%`;
}

/** A belief is never shown as certain. */
export function percent(probability) {
  return probability < 0.005 ? "<1%" : probability > 0.995 ? ">99%" : `${Math.round(100 * probability)}%`;
}

export const RESULTS = {
  repaired: ["Repaired", "The crew found damage and mended it."],
  no_fault: ["No fault found", "There was nothing to mend."],
  power: ["Power cut", "The site had no mains."],
  generator_placed: ["Generator placed", "The site runs on a generator until mains is back."],
  upstream: ["Upstream", "The fault is somewhere above this node."],
};
