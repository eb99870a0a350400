// The box from which a job's owner sends it messages.

import { box, textArea } from "../forms/controls.js";
import { Editor } from "../forms/editor.js";
import { carefulForm, keepDraft, keyFor, sendForm } from "../forms/form.js";
import { isPlainText } from "../forms/schema.js";
import { h, isTouchScreen, reconcile, update } from "../ui/dom.js";
import { Draft } from "../ui/drafts.js";
import { action, problemLine, show } from "../ui/problems.js";
import { valueView } from "../ui/values.js";
import { bubble } from "./transcript.js";

/** As in any chat, Enter sends. A phone has no Shift, so there it starts a line. */
function chatBox() {
  const onkeydown = (event) => {
    const isPlain =
      event.key === "Enter" &&
      !event.shiftKey &&
      !event.ctrlKey &&
      !event.metaKey &&
      !event.isComposing;
    if (!isPlain || isTouchScreen()) return;
    event.preventDefault();
    event.target.form.requestSubmit();
  };
  const attributes = {
    onkeydown,
    "aria-label": "Message",

    spellcheck: "true",
  };
  return box(textArea(attributes), (typed) => typed);
}

export class Composer {
  element = h("div");
  /** It has the messages that the agent has not taken yet. */
  unread = h("div.entries");

  #client;
  #onSent;
  #sent = new Map();
  #unconfirmed; // a message whose reply was lost, though the log may yet show it
  #isWanted = false;
  #form; // with the `signature` of the type that it is for
  #ended = h("p.problem", { role: "status" });

  constructor(client, onSent) {
    [this.#client, this.#onSent] = [client, onSent];
  }

  /** The box for text, if it is empty and using it opens no keyboard on the screen. */
  get idleBox() {
    const box = this.element.querySelector(".composer textarea");
    return box?.checkVisibility() && !box.value && !isTouchScreen() ? box : null;
  }

  paint(job, { conversation }) {
    const isOver = Boolean(job.finished_at);
    const takesMessages = job.message_schema || job.waiting_for === "message";
    const typed = this.#form?.draft.load();
    const hasText = typed && typed.editor !== "";
    this.element.hidden = job.principal !== this.#client.principal || (isOver && !hasText);
    update(this.#ended, isOver && "The job has ended, so this was not sent.");
    this.#paintUnread(conversation, isOver);
    if (conversation.messageIds.has(this.#unconfirmed?.id)) this.#unconfirmed.confirm();
    if (isOver) return;

    const schema = job.message_schema ?? { type: "string" };
    const signature = isPlainText(schema) ? "text" : JSON.stringify(schema);
    const draft = new Draft("message", job.job_id, signature);
    if (!takesMessages && !this.#isWanted && !draft.load()) {
      const onclick = () => {
        this.#isWanted = true;
        this.paint(job, { conversation });
        this.element.querySelector("textarea").focus();
      };
      update(this.element, "offer", () => h("button.quiet", { onclick }, "Send a message…"));
    } else if (this.#form?.signature !== signature) {
      const hadFocus = this.element.contains(document.activeElement);
      this.#form = { signature, draft };
      this.#isWanted = true;
      update(this.element, signature, () => [
        this.#build(job, signature === "text" ? null : schema, draft),
        this.#ended,
      ]);
      if (hadFocus) this.element.querySelector("form").focus();
    }
    const words = job.answerable ? "Message (not an answer)" : "Send a message";
    this.element.querySelector(".composer textarea")?.setAttribute("placeholder", words);
  }

  #build({ job_id: id }, schema, draft) {
    const [problem, attempt] = [problemLine(), new Draft("message-id", id)];
    const editor = schema ? new Editor(this.#client, schema, { label: "Message" }) : chatBox();
    const send = async (value) => {
      const [messageId, typed] = [keyFor(attempt, "msg", value), JSON.stringify(editor.state)];
      const confirm = () => {
        this.#unconfirmed = null;
        show(problem, null);
        attempt.clear();
        // The log masks secrets, and this copy would not.
        this.#sent.set(messageId, schema ? "Your message" : value);
        if (JSON.stringify(editor.state) === typed) {
          editor.state = undefined;
          draft.clear();
        } else if (!schema && editor.state.startsWith(value)) {
          editor.state = editor.state.slice(value.length); // The person has typed on meanwhile.
          draft.save({ editor: editor.state });
        }
        this.#onSent();
      };
      await this.#client.send(id, messageId, value).then(confirm, (failure) => {
        this.#unconfirmed = { id: messageId, confirm };
        throw failure;
      });
    };
    const onsubmit = action("Your message", problem, async () => {
      if (schema) await sendForm(form, editor, (reading) => editor.read(reading), send);
      else if (editor.read() !== undefined) await send(editor.read());
    });
    const buttons = h("div.buttons", {}, h("button.primary", {}, "Send"), editor.toggle);
    // What is typed anew is another message, even if it has the same words.
    const attributes = {
      onsubmit,
      oninput: () => attempt.clear(),
      "aria-label": "Send a message",
      tabindex: -1,
    };
    const form = carefulForm(
      schema ? ".stack" : ".composer",
      attributes,
      editor.element,
      buttons,
      problem,
    );
    keepDraft(form, draft, { editor });
    return form;
  }

  #paintUnread(conversation, isOver) {
    for (const id of this.#sent.keys()) if (conversation.messageIds.has(id)) this.#sent.delete(id);
    const create = (id) =>
      bubble(
        this.#client.principal,
        null,
        valueView(this.#client, this.#sent.get(id)),
        h("p.hint"),
      );
    for (const element of reconcile(this.unread, [...this.#sent.keys()], create)) {
      update(
        element.lastChild,
        isOver ? "The job ended before it took this." : "Sent. The agent has not taken it yet.",
      );
    }
  }
}
