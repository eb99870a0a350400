// The search box: a job's id, its short id or its link, a label, an agent or an owner.

import { h } from "./ui/dom.js";
import * as route from "./ui/route.js";

const SHORT_ID = /^[0-9A-Z]{8}$/i;

async function targetOf(client, text) {
  const id = /job_([0-9A-Z]{26})\b/i.exec(text)?.[1];
  const [, key, value] = /^([^=]+?)\s*=\s*(.*)$/s.exec(text) ?? [];
  const list = (filter) => route.link("jobs", null, filter);
  if (id && (!key || text.includes("#/"))) return route.jobLink(`job_${id.toUpperCase()}`);
  if (key) return list({ label: `${key}=${value}` });
  if (client.agents.some(({ name }) => name === text.split("@")[0])) return list({ agent: text });
  if (text.startsWith("job_")) return route.jobLink(text);
  if (!SHORT_ID.test(text)) return list({ principal: text });
  const job = await client.job(text).catch(() => null);
  if (job) return route.jobLink(job.job_id);
  const owned = await client.jobs({ principal: text }, { limit: 1 }).catch(() => null);
  return owned?.jobs.length ? list({ principal: text }) : route.jobLink(text);
}

export function finder(client, signal) {
  const attributes = {
    "aria-label": "Find a job",
    placeholder: "Find a job",
    title: "By its id, a label as key=value, its agent or its owner",
    autocapitalize: "off",
  };
  const input = h("input", {
    type: "search",
    required: true,
    "aria-keyshortcuts": "/",
    ...attributes,
  });
  const onsubmit = async (event) => {
    event.preventDefault();
    const text = input.value.trim();
    input.value = "";
    input.blur();
    route.go(await targetOf(client, text));
  };
  const onkeydown = (event) => {
    if (
      event.key !== "/" ||
      event.target.matches("input, textarea, select") ||
      event.ctrlKey ||
      event.metaKey
    )
      return;
    event.preventDefault();
    input.focus();
  };
  addEventListener("keydown", onkeydown, { signal });
  return h("form.finder", { onsubmit, role: "search" }, input);
}
