// A local folder as a streamed tar.

import { createTarPacker, type TarHeader, type TarPackController } from "modern-tar";

import { ArchiveError, TransportError, VerificationError } from "./errors.js";
import { builtin, pathOf } from "./node.js";
import type { ArchiveInfo, LocalPath } from "./types.js";

/** Has `send` upload a folder, with links as links, and with modes, times and hard links. */
export async function pack(local: LocalPath, send: (archive: ReadableStream) => Promise<ArchiveInfo>): Promise<ArchiveInfo> {
  const sent = (await builtin("crypto")).createHash("sha256");
  const { readable, controller } = createTarPacker();
  const packer = new Packer(await pathOf(local), controller);
  let failure: unknown;
  const packing = packer.addAll().catch((error: unknown) => controller.error((failure = error)));
  const hashing = new TransformStream<Uint8Array>({ transform: (chunk, next) => next.enqueue((sent.update(chunk), chunk)) });
  try {
    const info = await send(readable.pipeThrough(hashing));
    if (info.sha256 !== sent.digest("hex")) throw new VerificationError("sha256", "is not that of the archive that was sent");
    return { ...info, skipped: packer.skipped };
  } catch (error) {
    throw (error instanceof TransportError && failure) || error;
  } finally {
    controller.error(new TransportError("the upload has ended"));
    await packing;
  }
}

class Packer {
  readonly skipped: string[] = [];
  /** The name under which a file with several was sent. */
  readonly #first = new Map<string, string>();

  constructor(
    private readonly root: string,
    private readonly archive: TarPackController,
  ) {}

  async addAll(): Promise<void> {
    await this.#addFolder("");
    this.archive.finalize();
  }

  async #addFolder(prefix: string): Promise<void> {
    const [fs, { join }] = [await builtin("fs/promises"), await builtin("path")];
    for (const entry of (await fs.readdir(join(this.root, prefix))).sort()) {
      const [name, path] = [prefix + entry, join(this.root, prefix, entry)];
      const header = await this.#describe(path, spelled(name));
      if (!header) {
        this.skipped.push(name);
        continue;
      }
      const body = this.archive.add(header).getWriter();
      if (header.size > 0) {
        for await (const chunk of (await builtin("fs")).createReadStream(path, { end: header.size - 1 })) await body.write(chunk as Uint8Array);
      }
      await body.close();
      if (header.type === "directory") await this.#addFolder(`${name}/`);
    }
  }

  async #describe(path: string, name: string): Promise<TarHeader | undefined> {
    const fs = await builtin("fs/promises");
    const status = await fs.lstat(path, { bigint: true });
    // The header's own time has only whole seconds.
    const pax = status.mtimeNs < 0n ? undefined : { mtime: String(status.mtimeNs).padStart(10, "0").replace(/\d{9}$/, ".$&") };
    const header = { name, size: 0, mode: Number(status.mode) & 0o777, mtime: status.mtime, pax };
    if (status.isDirectory()) return { ...header, type: "directory", name: `${name}/` };
    if (status.isSymbolicLink()) return { ...header, type: "symlink", linkname: spelled(await fs.readlink(path)) };
    if (!status.isFile()) return undefined;
    const id = `${status.dev} ${status.ino}`;
    if (this.#first.has(id)) return { ...header, type: "link", linkname: this.#first.get(id) };
    if (status.nlink > 1n) this.#first.set(id, name);
    return { ...header, type: "file", size: Number(status.size) };
  }
}

/** Refuses a name that was not UTF-8. As a string it has lost its bytes, and could stand for several. */
export function spelled(name: string): string {
  if (name.includes("\ufffd")) throw new ArchiveError(`the name ${JSON.stringify(name)} is not UTF-8`);
  return name;
}
