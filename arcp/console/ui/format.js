const digits = new Intl.NumberFormat("en", { maximumFractionDigits: 6 });

/** A number, or the digits of one that is too large for a float. */
export const exact = (value) => value?.rawJSON ?? value;

export function number(value) {
  return digits.format(exact(value));
}

export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(size || 1) / 10));
  const unit = ["B", "KiB", "MiB", "GiB", "TiB"][power];
  return `${(size / 1024 ** power).toFixed(power ? 1 : 0)} ${unit}`;
}

export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (ms < 10_000) return `${(ms / 1000).toFixed(1)} s`;
  const seconds = Math.floor(ms / 1000);
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
}

/** As in "5 min ago" or "in 2 h". */
export function relative(time, now) {
  const since = (now - Date.parse(time)) / 1000;
  const seconds = Math.abs(since);
  const units = [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
    ["s", 1],
  ];
  const [name, size] = units.find(([, size]) => seconds >= size) ?? [];
  if (seconds < 2) return "just now";
  const amount = `${Math.floor(seconds / size)} ${name}`;
  return since > 0 ? `${amount} ago` : `in ${amount}`;
}

const timeOfDay = new Intl.DateTimeFormat("en-GB", {
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  fractionalSecondDigits: 3,
});
const dateAndTime = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "medium",
});

export const clock = (time) => timeOfDay.format(new Date(time));
export const moment = (time) => dateAndTime.format(new Date(time));

/** How long a job has taken since it started. */
export function elapsed(job, now) {
  if (!job.started_at) return "";
  return duration(
    (job.finished_at ? Date.parse(job.finished_at) : now) - Date.parse(job.started_at),
  );
}

/** An id's random end: its start is the same for jobs of the same hour. */
export const shortId = (id) => id.slice(-8);

/** Rounded down, so that only the whole is 100. A float's error must not make 57 of 29 in 50. */
export function percent(fraction) {
  return Math.floor(Number((fraction * 100).toPrecision(12)));
}

export const phrases = (...parts) => parts.filter(Boolean).join(" · ");

export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** A runtime's message. One that may begin with a name keeps its case. */
export function sentence(text) {
  return /^(an?|it|job|no|only|the|there|this) /.test(text) ? capitalized(text) : text;
}

export const shortened = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

export const anyOf = (names) => new Intl.ListFormat("en", { type: "disjunction" }).format(names);
