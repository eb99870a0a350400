// What the console takes from client.js. The path is that of the URL: it is served a level up.

import { internals } from "../../client.js";

export const { VENDOR, Line, Link, Tail, socketUrl, unavailable } = internals;
export const { sleep, backOff, newId } = internals;
export const { decode, encode, fromBase64, toBase64, bytesOf, chunkBytes, chunksOf } = internals;
export const { artifactId, upload, download, downloadInput } = internals;
