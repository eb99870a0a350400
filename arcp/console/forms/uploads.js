// The control for files. A file is stored as soon as it is chosen, so a draft can keep it.

import { isArtifactRef } from "../protocol/artifacts.js";
import { bytesOf, toBase64 } from "../protocol/module.js";
import { h, noteInput, update } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { icon } from "../ui/icons.js";

const LARGEST_INLINE = 8 * 2 ** 20;

/** For an `ArtifactRef`. */
export function asArtifact({ client, noFiles }) {
  return {
    async store(...upload) {
      if (noFiles) throw new Error(noFiles);
      return client.putArtifact(...upload);
    },
    describe: (value) => isArtifactRef(value) && { name: value.uri, size: value.size },
  };
}

/** For `bytes`. */
export const asBase64 = {
  async store(file) {
    if (file.size > LARGEST_INLINE) throw new Error(`it may take ${format.bytes(LARGEST_INLINE)}`);
    return toBase64(await bytesOf(file));
  },
  describe: (value) => typeof value === "string" && { name: "Bytes" },
};

/** `uploads` is the form's set of those that are under way. */
export function files({ store, describe }, { multiple, uploads }) {
  let chosen = []; // Each has a `name`, a `size`, and a `value` or else a `problem` or an `upload`.
  const list = h("div.chosen");
  const input = h("input", { type: "file", multiple, onchange });
  const element = h("div.field", {}, input, list);

  function keep(kept) {
    for (const one of chosen) if (!kept.includes(one)) one.upload?.abort();
    chosen = kept;
    paint();
  }

  function changed() {
    paint();
    noteInput(element);
  }

  function row(one) {
    const onclick = () => {
      keep(chosen.filter((other) => other !== one));
      changed();
      input.focus();
    };
    const note = h(one.problem ? "span.problem" : "span.muted", { role: one.problem && "alert" });
    one.showNote = (text) => update(note, text);
    one.showNote(
      one.problem ?? (one.upload ? "Uploading…" : one.size != null && format.bytes(one.size)),
    );
    const remove = { type: "button", onclick, "aria-label": `Remove ${one.name}` };
    return h(
      "div.split",
      {},
      h("span", {}, one.name),
      note,
      h("button.quiet.square", remove, icon("close")),
    );
  }

  function paint() {
    list.replaceChildren(...chosen.map(row));
  }

  async function onchange() {
    const upload = add();
    uploads.add(upload);
    await upload;
    uploads.delete(upload);
  }

  async function add() {
    const added = Array.from(input.files, (file) => [
      file,
      { name: file.name, size: file.size, upload: new AbortController() },
    ]);
    input.value = "";
    if (added.length) keep([...(multiple ? chosen : []), ...added.map(([, one]) => one)]);
    changed();
    for (const [file, one] of added) {
      const progress = (done) => one.showNote(`Uploading… ${format.percent(done / file.size)}%`);
      try {
        one.value = await store(file, one.upload.signal, progress);
      } catch (failure) {
        one.problem = `Not uploaded: ${failure.message}`;
      }
      one.upload = null;
      changed();
    }
  }

  return {
    element,
    input,
    read() {
      const lacking = chosen.find((one) => one.value === undefined);
      if (lacking)
        throw new Error(`${lacking.name} is not uploaded. Choose it again, or remove it.`);
      const values = chosen.map((one) => one.value);
      return multiple && values.length ? values : values[0];
    },
    write(given) {
      const known = (value) =>
        chosen.find((one) => JSON.stringify(one.value) === JSON.stringify(value));
      const values = (multiple && Array.isArray(given) ? given : [given]).filter(describe);
      keep(values.map((value) => known(value) ?? { ...describe(value), value }));
    },
    get state() {
      return chosen.map(({ name, size, value }) => ({ name, size, value }));
    },
    set state(saved) {
      const restored = (one) =>
        one.value === undefined ? { ...one, problem: "Not uploaded" } : one;
      keep(Array.isArray(saved) ? saved.map(restored) : []);
    },
  };
}
