// Ids and paths, as they go into a URL.

import { utf8 } from "./bytes.js";
import type { SandboxPath } from "./types.js";

function escaped(value: SandboxPath): string {
  const spell = (byte: number): string => {
    const character = String.fromCharCode(byte);
    return /[\w.~-]/.test(character) ? character : `%${byte.toString(16).toUpperCase().padStart(2, "0")}`;
  };
  return Array.from(typeof value === "string" ? utf8(value) : value, spell).join("");
}

function joined(parts: string[]): string {
  if (parts.some((part) => ["", ".", ".."].includes(part))) {
    throw new TypeError(`${JSON.stringify(parts.slice(1).join("/"))} is not an id, or a path inside the sandbox`);
  }
  return `/${parts.join("/")}`;
}

export const route = (...parts: string[]): string => joined(parts.map(escaped));

/** A URL would lose the first slash of an absolute path, so that one stays escaped. */
export function fileRoute(path: SandboxPath): string {
  return joined(["files", ...normalized(escaped(path).replaceAll("%2F", "/")).replace(/^\//, "%2F").split("/")]);
}

/** Adds the parameters that have a value. */
export function withQuery(address: string, query: Record<string, SandboxPath | undefined>): string {
  const pairs = Object.entries(query).flatMap(([name, value]) => (value === undefined ? [] : [`${escaped(name)}=${escaped(value)}`]));
  return pairs.length === 0 ? address : address + (address.includes("?") ? "&" : "?") + pairs.join("&");
}

export function withMetadata(address: string, metadata: Record<string, string> = {}): string {
  return withQuery(address, Object.fromEntries(Object.entries(metadata).map(([key, value]) => [`metadata.${key}`, value])));
}

/** Returns a path as a receipt has it. */
export function normalized(path: string): string {
  const root = path.startsWith("/") ? "/" : "";
  const parts: string[] = [];
  for (const part of path.split("/")) {
    if (part === ".." && (root || (parts.at(-1) ?? "..") !== "..")) parts.pop();
    else if (part !== "" && part !== ".") parts.push(part);
  }
  return root + parts.join("/");
}
