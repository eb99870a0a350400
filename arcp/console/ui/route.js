// All that a link can name is in the URL's fragment, as in #/jobs/ID?status=failed&tab=events.

/** These belong to the list, and so stay while one job after another is opened beside it. */
export const LIST_OPTIONS = [
  "status",
  "agent",
  "since",
  "label",
  "principal",
  "roots",
  "page",
  "cursor",
];

function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export function current() {
  const [, path, query] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash);
  const [view, name] = path.split("/");
  return { view, name: name ? decode(name) : null, options: new URLSearchParams(query) };
}

/** A value of `changes` may be a list. An empty one removes the option. */
export function link(view, name, changes = {}, kept = []) {
  const options = new URLSearchParams(kept);
  for (const [key, value] of Object.entries(changes)) {
    options.delete(key);
    for (const one of [value].flat()) if (one) options.append(key, one);
  }
  const query = String(options);
  return `#/${view}${name ? `/${encodeURIComponent(name)}` : ""}${query && `?${query}`}`;
}

export function listOptions() {
  const { view, options } = current();
  return view === "jobs" ? [...options].filter(([key]) => LIST_OPTIONS.includes(key)) : [];
}

/** To a job, or without an id to the list, which stays as it is. */
export const jobLink = (id) => link("jobs", id, {}, listOptions());

/** An anchor's attributes. Its target takes up the list's options when it is followed. */
export function toJob(id) {
  const refresh = ({ currentTarget }) => (currentTarget.href = jobLink(id));
  return { href: jobLink(id), onclick: refresh, onpointerdown: refresh };
}

/** To this view, with other options. */
export function changed(changes) {
  const { view, name, options } = current();
  return link(view, name, changes, options);
}

export function go(target) {
  location.hash = target;
}

/** It adds no step to the browser's history. */
export function replace(target) {
  location.replace(target);
}
