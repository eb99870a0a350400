// All that a link can name is in the URL's fragment: #/jobs/ID?status=failed, #/new/AGENT, #/nodes.

function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export function current() {
  const [path, query] = location.hash.slice(1).split("?");
  const [, view, name] = path.split("/");
  return {
    view: view || "jobs",
    name: name ? decode(name) : null,
    filters: new URLSearchParams(query),
  };
}

/** A link that keeps the list's filters, but for `changes`. */
export function link(view, name, changes = {}) {
  const { filters } = current();
  for (const [key, value] of Object.entries(changes)) {
    if (value) filters.set(key, value);
    else filters.delete(key);
  }
  const query = String(filters);
  return `#/${view}${name ? `/${encodeURIComponent(name)}` : ""}${query && `?${query}`}`;
}

export function go(...target) {
  location.hash = link(...target);
}

/** An anchor's attributes. Its target takes up the filters as they are when it is followed. */
export function to(view, name) {
  const refresh = ({ currentTarget }) => (currentTarget.href = link(view, name));
  return { href: link(view, name), onclick: refresh, onpointerdown: refresh };
}
