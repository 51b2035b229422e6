export type Bytes = Uint8Array<ArrayBuffer>;

const encoder = new TextEncoder();

export const utf8 = (text: string): Bytes => encoder.encode(text);

/** A byte order mark in a guest's output is output like any other. */
export const newDecoder = (fatal = false): TextDecoder => new TextDecoder("utf-8", { ignoreBOM: true, fatal });

export const hex = (data: Uint8Array): string => Array.from(data, (b) => b.toString(16).padStart(2, "0")).join("");

export async function sha256(data: string | Bytes): Promise<string> {
  return hex(new Uint8Array(await crypto.subtle.digest("SHA-256", typeof data === "string" ? utf8(data) : data)));
}

export function concat(parts: Uint8Array[]): Bytes {
  const whole = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  parts.reduce((at, part) => (whole.set(part, at), at + part.length), 0);
  return whole;
}

export function compare(a: Uint8Array, b: Uint8Array): number {
  const at = a.findIndex((byte, i) => byte !== b[i]);
  return at < 0 ? a.length - b.length : (a[at] ?? 0) - (b[at] ?? -1);
}

// Node.js 20's atob and btoa are slow enough to matter for files.
interface NodeBuffer {
  from(data: Uint8Array | string, encoding?: string): Bytes & { toString(encoding: string): string };
}
const buffer = (globalThis as { Buffer?: NodeBuffer }).Buffer;

export function toBase64(data: Uint8Array): string {
  return buffer?.from(data).toString("base64") ?? btoa(Array.from(data, (b) => String.fromCharCode(b)).join(""));
}

/** Returns nothing unless the text is the one standard spelling of its bytes. */
export function fromBase64(text: string): Bytes | undefined {
  try {
    const data = buffer ? new Uint8Array(buffer.from(text, "base64")) : Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
    return toBase64(data) === text ? data : undefined;
  } catch {
    return undefined;
  }
}

/** The bytes of a field that has a base64 twin. */
export const either = (text = "", twin = ""): Bytes => (twin && fromBase64(twin)) || utf8(text);
