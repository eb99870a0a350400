// Signing in, and starting over when the token stops working.

import { Client } from "./protocol/client.js";
import { shell } from "./shell.js";
import { h } from "./ui/dom.js";
import { forgetDrafts } from "./ui/drafts.js";
import { labelled } from "./ui/widgets.js";

// For this tab only, and apart from other runtimes under the same origin.
const TOKEN = `arcp-token:${location.pathname}`;
const UNENCRYPTED =
  "This page is not on https://, so the token will cross the network unencrypted.";

function splash(...content) {
  const logo = h("img", { src: "console/icon.svg", alt: "", width: 44, height: 44 });
  const box = h("div.splash-box", {}, logo, h("h1", {}, "ARCP console"), content);
  document.body.replaceChildren(h("main.splash", {}, box));
}

function askForToken(problem) {
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  return new Promise((resolve) => {
    const onsubmit = (event) => {
      event.preventDefault();
      resolve(input.value.trim());
    };
    const hint = "The bearer token that your clients use. It is kept in this tab only.";
    const alert = h("p.problem", { role: "alert" }, problem);
    const button = h("button.primary", {}, "Sign in");
    // A browser counts https and loopback as secure.
    const caution = !isSecureContext && h("p.problem", { role: "note" }, UNENCRYPTED);
    splash(h("form.stack", { onsubmit }, labelled("Token", input, hint), caution, alert, button));
    input.focus();
  });
}

/** Returns the runtime's refusal, or nothing after a sign-out. */
async function visit(token) {
  const life = new AbortController();
  const client = new Client({ token, signal: life.signal });
  const signOut = () => {
    forgetDrafts();
    life.abort();
  };
  const onlink = () => {
    if (client.failure) {
      const advice = "Behind a proxy, check that it passes WebSockets and the Host header on.";
      const problem = h("p.problem", { role: "alert" }, client.failure.message);
      return splash(problem, h("p.muted", {}, `Trying again. ${advice}`));
    }
    client.removeEventListener("link", onlink);
    if (token) sessionStorage.setItem(TOKEN, token);
    shell(client, life.signal, token && signOut);
  };
  client.addEventListener("link", onlink);
  splash(h("p.muted", {}, "Connecting…"));
  const refusal = await client.run();
  life.abort();
  return refusal;
}

for (let token = sessionStorage.getItem(TOKEN); ;) {
  const refusal = await visit(token);
  sessionStorage.removeItem(TOKEN);
  token = await askForToken(token || refusal.code !== "UNAUTHENTICATED" ? refusal?.message : "");
}
