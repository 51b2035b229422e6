// Files on this machine, as what is sent and where it is saved.

import type { Stats } from "node:fs";

import { builtin, pathOf } from "./node.js";
import type { Content, LocalPath, OpenFile } from "./types.js";

/** Returns content as something that fetch can send. */
export async function bodyOf(content: Content): Promise<unknown> {
  if (content instanceof URL) {
    await (await builtin("fs/promises")).access(content); // so that a wrong path is not taken for a broken connection
    return (await builtin("fs")).createReadStream(content);
  }
  return typeof content === "object" && "createReadStream" in content ? content.createReadStream({ autoClose: false }) : content;
}

export async function save(chunks: AsyncIterable<Uint8Array>, to: LocalPath | OpenFile): Promise<void> {
  if (typeof to !== "string" && !(to instanceof URL)) {
    for await (const chunk of chunks) await to.appendFile(chunk);
    return;
  }
  const [fs, path] = [await builtin("fs/promises"), await pathOf(to)];
  const before = await statusOf(path);
  if (before && !before.isFile() && !before.isSymbolicLink()) throw new TypeError(`${path} is not a file: name a file, or pass an open one`);
  await replace(path, async (staged) => {
    await fs.writeFile(staged, chunks, { flag: "wx", mode: before?.isFile() ? 0o600 : 0o666 });
    if (before?.isFile()) await fs.chmod(staged, before.mode & 0o777);
  });
}

/** Has something made beside a path, and moves it there. That replaces the name alone, and never writes to what it was linked to. */
export async function replace(path: string, make: (staged: string) => Promise<void>): Promise<void> {
  const [fs, { dirname, join }] = [await builtin("fs/promises"), await builtin("path")];
  const staged = join(dirname(path), `.sealbox-${crypto.randomUUID()}`);
  try {
    await make(staged);
    await fs.rename(staged, path);
  } finally {
    await fs.rm(staged, { force: true });
  }
}

/** Describes what has a name, without following a link. */
export async function statusOf(path: string): Promise<Stats | undefined> {
  return (await builtin("fs")).lstatSync(path, { throwIfNoEntry: false });
}
