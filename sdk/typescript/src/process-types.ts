import type { Contact, Receipt } from "./types.js";

/** A string is a line for bash. An array is a program and its arguments, which no shell reads. */
export type Command = string | readonly string[];

export type Stream = "stdout" | "stderr";

interface CommandOptions {
  cwd?: string;
  env?: Record<string, string>;
  /** Ends it, with all that it started. */
  timeoutSeconds?: number;
  nonce?: string;
}

export interface StartOptions extends CommandOptions {
  /** With one, all output is stdout. */
  terminal?: { cols: number; rows: number };
  closeStdin?: boolean;
}

/** What the `on` functions are given is not yet verified. */
export interface ExecOptions extends CommandOptions {
  stdin?: string | Uint8Array;
  /** Aborting kills the process. */
  signal?: AbortSignal;
  onStdout?: (text: string) => void;
  onStderr?: (text: string) => void;
}

/** The body of the request that starts a process. */
export interface ProcessBody {
  command?: string;
  argv?: string[];
  cwd?: string;
  env?: Record<string, string>;
  timeout_seconds?: number;
  terminal?: { cols: number; rows: number };
  close_stdin?: boolean;
  followed?: boolean;
  nonce?: string;
}

export interface LogOptions {
  stream?: Stream;
  offset?: number | "held";
  follow?: boolean;
  signal?: AbortSignal;
}

/** A piece of output. `end` is the offset from which to read on. */
export interface Log {
  stream: Stream;
  text: string;
  data: Uint8Array;
  end: number;
}

interface Ending {
  id: string;
  exit_code?: number;
  signal?: number;
  limit_hit?: string;
  /** Why the server ended it, if not for a limit. */
  reason?: string;
  /** A child still held its stdout or stderr. What that writes later is dropped. */
  output_left_open?: boolean;
  /** What its sandbox reached or was refused meanwhile. */
  network?: Contact[];
}

/** What the server says of a process. It is not verified. */
export interface ProcessInfo extends Ending {
  status: "running" | Exit["status"];
  pid: number;
  command: string;
  terminal?: boolean;
  started_at: string;
  output: Record<Stream, { offset: number; size: number }>;
}

/** How a process ended, verified. */
export interface Exit extends Ending {
  status: "exited" | "timeout" | "out_of_memory" | "killed";
  receipt: Receipt;
  /** The document as it came, to save for `sealbox verify`. */
  json: string;
}

/** How a command ended, with all of its output, verified. */
export interface CommandResult extends Exit {
  stdout: string;
  stderr: string;
  stdoutBytes: Uint8Array;
  stderrBytes: Uint8Array;
}

export interface FileChange {
  type: "create" | "write" | "chmod" | "remove" | "rename";
  path: string;
}
