// Unpacking a tar whose names and links a guest chose. The library only reads it.

import { createTarDecoder, type ParsedTarEntry, type TarHeader } from "modern-tar";

import { ArchiveError, SealboxError } from "./errors.js";
import { replace, statusOf } from "./local.js";
import { builtin, pathOf } from "./node.js";
import { spelled } from "./pack.js";
import type { LocalPath } from "./types.js";

/** Makes links that lead anywhere, and follows none. */
export async function unpack(chunks: AsyncIterable<Uint8Array>, local: LocalPath): Promise<void> {
  const [fs, paths] = [await builtin("fs/promises"), await builtin("path")];
  const unpacker = new Unpacker(paths.resolve(await pathOf(local)), fs, paths);
  const source = (await builtin("stream/web")).ReadableStream.from(chunks) as ReadableStream<Uint8Array>;
  const entries = source.pipeThrough(createTarDecoder({ strict: true })).getReader();
  try {
    await fs.mkdir(local, { recursive: true });
    for (let entry; !(entry = await entries.read()).done; ) await unpacker.add(entry.value);
  } catch (cause) {
    await entries.cancel(cause).catch(() => undefined);
    // The file system's errors have a code, and the library's have none.
    throw cause instanceof SealboxError || "code" in (cause as Error) ? cause : new ArchiveError(`the archive is damaged: ${String(cause)}`, { cause });
  } finally {
    await unpacker.finishFolders();
  }
}

/** It never removes a folder, so one that it has checked stays a folder. */
class Unpacker {
  /** Those checked, each with its entry if it has one. */
  readonly #folders = new Map<string, TarHeader | undefined>();
  /** Those written, which alone a hard link may name. */
  readonly #files = new Set<string>();

  constructor(
    private readonly root: string,
    private readonly fs: typeof import("node:fs/promises"),
    private readonly paths: typeof import("node:path"),
  ) {
    this.#folders.set(root, undefined);
  }

  async add({ header, body }: ParsedTarEntry): Promise<void> {
    const path = this.#pathOf(header.name);
    if (path === this.root) return body.cancel();
    await this.#enter(this.paths.dirname(path));
    const before = await statusOf(path);
    if (header.type === "directory") {
      if (before && !before.isDirectory()) await this.fs.unlink(path);
      await this.#enter(path);
      this.#folders.set(path, header);
      return this.fs.chmod(path, 0o700); // its own mode may not let it be filled
    }
    if (before?.isDirectory()) throw new ArchiveError(`a folder is in the way of ${JSON.stringify(header.name)}`);
    await replace(path, (staged) => this.#make(staged, header, body));
    this.#files.add(path);
  }

  /** Comes last, as filling a folder changes its time. It does each before its parent. */
  async finishFolders(): Promise<void> {
    for (const [path, header] of [...this.#folders].reverse()) {
      if (header) await this.#restore(path, header);
    }
  }

  async #make(path: string, header: TarHeader, body: ReadableStream<Uint8Array>): Promise<void> {
    const target = spelled(header.linkname ?? "");
    if (header.type === "file") {
      await this.fs.writeFile(path, body as unknown as AsyncIterable<Uint8Array>, { flag: "wx", mode: 0o600 });
      await this.#restore(path, header);
    } else if (header.type === "symlink") {
      await this.fs.symlink(target, path);
      await this.fs.lutimes(path, timeOf(header), timeOf(header));
    } else if (header.type === "link") {
      const source = this.#pathOf(target);
      if (!this.#files.has(source) || !(await statusOf(source))?.isFile()) {
        throw new ArchiveError(`a hard link names ${JSON.stringify(target)}, which is not a file of this archive`);
      }
      await this.fs.link(source, path);
    } else {
      throw new ArchiveError(`${JSON.stringify(header.name)} is no file, folder or link`);
    }
  }

  #pathOf(name: string): string {
    const parts = spelled(name).split("/").filter((part) => part !== "" && part !== ".");
    // On Windows a backslash parts names too, a colon names a drive or a stream, and dots and spaces at the end are dropped.
    const odd = this.paths.sep === "\\" && parts.some((part) => /[\\:]|[. ]$/.test(part));
    if (name.startsWith("/") || parts.includes("..") || odd) throw new ArchiveError(`${JSON.stringify(name)} leaves the folder`);
    return this.paths.join(this.root, ...parts);
  }

  /** Makes sure that a folder, and each above it, is one and no link. */
  async #enter(folder: string): Promise<void> {
    if (this.#folders.has(folder)) return;
    await this.#enter(this.paths.dirname(folder));
    const status = await statusOf(folder);
    if (!status) await this.fs.mkdir(folder);
    else if (!status.isDirectory()) throw new ArchiveError(`${JSON.stringify(folder)} is not a folder, yet the archive has entries below it`);
    this.#folders.set(folder, undefined);
  }

  async #restore(path: string, header: TarHeader): Promise<void> {
    await this.fs.utimes(path, timeOf(header), timeOf(header));
    await this.fs.chmod(path, (header.mode ?? 0) & 0o777);
  }
}

/** In seconds, as text: a Date has only milliseconds, and Node.js takes a negative number for now. */
const timeOf = ({ pax, mtime }: TarHeader): string => pax?.mtime ?? String(Number(mtime) / 1000);
