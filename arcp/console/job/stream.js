// The end of a streamed result. It is read backward, so its size and its pace matter little.

import { chunkBytes } from "../protocol/module.js";
import { GrowingText, LONGEST_TEXT } from "../ui/text.js";

const MOST_PAGES = 8;

export class StreamEnd {
  text = new GrowingText();
  isBinary = false;

  #position = 0;
  #next = 0; // the number of the chunk that would follow on
  #lacksStart = false;
  #decoder;

  get isCut() {
    return this.#lacksStart || this.text.start > 0;
  }

  /** `onText` is called whenever `text` has changed. */
  async refresh(client, id, onText) {
    const [after, next] = [this.#position, this.#next];
    let [chunks, size, before, through] = [[], 0, Number.MAX_SAFE_INTEGER];
    for (let pages = 0; pages < MOST_PAGES || !chunks.length; pages++) {
      const page = await client.readLog(id, { after, before, kinds: ["result_chunk"] });
      const found = page.events.map(([, event]) => event.body);
      through ??= page.through;
      [chunks, before] = [[...found, ...chunks], page.after + 1];
      size += found.reduce((sum, chunk) => sum + chunk.data.length, 0);
      if (page.after <= after || chunks[0]?.chunk_seq === next || size > LONGEST_TEXT) break;
      // The newest words need not wait for those before them.
      if (!this.#decoder) this.#takeAll(chunks, onText);
    }
    this.#position = through;
    this.#takeAll(chunks, onText);
  }

  #takeAll(chunks, onText) {
    try {
      for (const chunk of chunks) this.#take(chunk);
    } catch {
      this.isBinary = true;
      this.text.replace("");
    }
    if (chunks.length) onText();
  }

  #take(chunk) {
    let bytes = chunkBytes(chunk);
    if (!this.#decoder || chunk.chunk_seq !== this.#next) {
      this.#decoder = new TextDecoder("utf-8", { fatal: true });
      this.#lacksStart = chunk.chunk_seq > 0;
      this.text.replace("");
      // It may begin in the middle of a character.
      if (this.#lacksStart)
        bytes = bytes.subarray(
          Math.max(
            0,
            bytes.findIndex((one) => one >> 6 !== 2),
          ),
        );
    }
    if (bytes.includes(0)) throw new TypeError("not text");
    this.text.append(this.#decoder.decode(bytes, { stream: true }));
    this.#next = chunk.chunk_seq + 1;
  }
}
