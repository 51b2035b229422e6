// What the server sends keeps the names that it has in the HTTP API.

export type Status = "ok" | "error" | "exited" | "timeout" | "out_of_memory" | "killed" | "cancelled";

/** What a sandbox keeps between calls: files, saved variables too, or its whole interpreter. */
export type State = "files" | "variables" | "memory";

/** One value in several forms, by MIME type. Images are base64. */
export type Bundle = Record<string, unknown>;

export interface Limits {
  timeout_seconds?: number;
  cpu_seconds?: number;
  memory_mib?: number;
  processes?: number;
  workspace_mib?: number;
  workspace_entries?: number;
  output_bytes?: number;
  tool_wait_seconds?: number;
}

/** It is given the arguments by name, as the code chose them, and a signal that aborts once the execution is over. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- so that a function can declare its own arguments
export type ToolFunction = (given: any, context: { signal: AbortSignal }) => unknown;

export interface Tool extends Omit<ToolDescription, "name"> {
  run: ToolFunction;
}

export interface ToolDescription {
  name: string;
  description?: string;
  /** The JSON Schema of an object. Without it, the code must name each argument. */
  parameters?: object;
  /** Python code must await it. */
  async?: boolean;
}

/** A way out. */
export interface Network {
  /** Each is HOST, *.HOST, HOST:PORT, @pypi or @npm. */
  allow?: string[];
  /** The names of the tenant's secrets, to be set on requests to their hosts. */
  secrets?: string[];
}

/** A host that a sandbox has reached, or was refused. The code chose the name of one that was refused. */
export interface Contact {
  host: string;
  /** 0 if the name was only looked up. */
  port: number;
  allowed: boolean;
  sent: number;
  received: number;
  /** Why it failed, or was refused if not for want of a rule. */
  reason?: string;
}

/** What the `on` functions are given is not yet verified. */
export interface RunOptions {
  language?: "python" | "bash" | "javascript" | "typescript";
  environment?: string;
  stdin?: string | Uint8Array;
  files?: Record<string, string | Uint8Array>;
  env?: Record<string, string>;
  cwd?: string;
  filename?: string;
  args?: string[];
  limits?: Limits;
  /** Of a one-shot. */
  network?: Network;
  nonce?: string;
  inlineFiles?: boolean;
  ifGeneration?: number;
  idempotencyKey?: string;
  /** Functions of this process for the code to call, by name. */
  tools?: Record<string, ToolFunction | Tool>;
  /** Aborting cancels the call on the server. */
  signal?: AbortSignal;
  onStarted?: (execution: string) => void;
  onStdout?: (text: string) => void;
  onStderr?: (text: string) => void;
  onDisplay?: (display: Bundle) => void;
}

/** The body of an execution's request. */
export interface RequestBody {
  code?: string;
  code_base64?: string;
  language?: string;
  environment?: string;
  stdin?: string;
  stdin_base64?: string;
  files?: { path: string; content?: string; content_base64?: string }[];
  env?: Record<string, string>;
  cwd?: string;
  filename?: string;
  args?: string[];
  limits?: Limits;
  network?: Network;
  nonce?: string;
  inline_files?: boolean;
  if_generation?: number;
  tools?: ToolDescription[];
}

export interface FileInfo {
  path: string;
  size: number;
  sha256: string;
}

/** An entry of a listing. It has a type, a mode and a time only if the listing is of all entries. */
export interface Entry extends FileInfo {
  /** The bytes of a name that is not UTF-8. */
  path_base64?: string;
  type?: "file" | "folder" | "link";
  /** In octal, as "644". */
  mode?: string;
  modified_at?: string;
  target?: string;
}

/** Relative to the workspace, or absolute within /workspace, /tmp or /home/sandbox. Bytes can spell any name. */
export type SandboxPath = string | Uint8Array;

/** A path on this machine, or its file: URL. */
export type LocalPath = string | URL;

/** The part of Node.js's FileHandle that is used. It is left open. */
export interface OpenFile {
  createReadStream(options: { autoClose: boolean }): AsyncIterable<Uint8Array>;
  appendFile(data: Uint8Array): Promise<void>;
}

/** What a file is written from. A string is the text itself, and a file: URL names a local file. */
export type Content = string | Uint8Array | Blob | ReadableStream<Uint8Array> | AsyncIterable<Uint8Array> | URL | OpenFile;

/** Answers the upload of a folder. */
export interface ArchiveInfo {
  entries: number;
  size: number;
  sha256: string;
  /** The sockets, FIFOs and devices that were left out. */
  skipped: string[];
}

/** A stretch of stdout or stderr, or one display. */
export type Output = { type: "stdout" | "stderr"; text: string } | { type: "display"; display: Bundle };

export interface OutputFile extends FileInfo {
  /** Absent if the server left it out. */
  content?: Uint8Array;
}

export interface Outcome {
  status: Status;
  exit_code?: number;
  signal?: number;
  truncated?: Record<string, { kept: number; total: number }>;
  limit_hit?: string;
  generation?: number;
  state_lost?: boolean;
  rolled_back?: boolean;
  /** In the state "variables": the call was given the saved variables. */
  inherited?: boolean;
  /** The interpreter was rebuilt from saved variables before the call. */
  restored?: boolean;
  usage: { wall_ms: number; cpu_ms: number; peak_memory_bytes: number };
}

/** A verified result. */
export interface Result extends Outcome {
  id: string;
  stdout: string;
  stderr: string;
  /** The raw bytes, if they are not UTF-8. */
  stdout_base64?: string;
  stderr_base64?: string;
  value?: Bundle;
  displays: Bundle[];
  error?: { name: string; message: string; traceback: string };
  files: OutputFile[];
  /** What the call wrote and its sandbox does not keep. */
  not_kept?: { path: string; reason: string }[];
  /** Those that could not be saved or loaded, as the code's process reported them. */
  variables_lost?: { name: string; reason: string }[];
  network?: Contact[];
  /** Absent if there is only one kind of part. `outputs` walks it. */
  order?: { type: Output["type"]; bytes?: number }[];
  receipt: Receipt;
  /** The document as it came, to save for `sealbox verify`. It has every digit of an integer past 2^53. */
  json: string;
}

/** What a trusted key signed, as the specification has it. */
export interface Receipt {
  id: string;
  keyId: string;
  kind:
    | "execution" | "file_change" | "failure" | "refusal" | "state_lost" | "saved_files" | "saved_variables"
    | "process_start" | "process_input" | "process_end" | "paused" | "resumed" | "forked" | "network" | "grading";
  execution?: string;
  requested: {
    tenant: string;
    subject?: string;
    sandbox?: string;
    state?: string;
    language?: string;
    environment?: string;
    nonce?: string;
    snapshot?: string;
    code_sha256?: string;
    tests_sha256?: string;
    stdin_sha256?: string;
    variables_sha256?: string;
    arguments_sha256?: string;
    workspace_sha256?: string;
    tree_sha256?: string;
    cwd?: string;
    sandbox_variables_sha256?: string;
    verb?: string;
    tools?: string[];
    tools_sha256?: string;
    files?: FileInfo[];
    changes?: { op: string; path: string; to?: string; size?: number; sha256?: string }[];
    limits?: Limits;
    network?: Network;
    policy?: { sha256: string; decision: string; rule?: string };
  };
  observed: Partial<Outcome> & {
    fresh: boolean;
    grading?: { verdict: string; passed: number; total: number; verdicts: string[]; reply_sha256: string };
    backend?: string;
    protections?: string[];
    environment_sha256?: string;
    sequence?: number;
    previous?: string;
    /** Of a "forked" receipt: the sandbox that was copied, and the id of its last receipt then. */
    parent_sandbox?: string;
    parent?: string;
    saved_sha256?: string;
    started_at: string;
    finished_at: string;
    workspace_sha256?: string;
    tree_sha256?: string;
    removed?: string[];
    network?: Contact[];
    reason?: string;
    /** Of a process's entries: its id. Its last says whether its stdin was ended. */
    process?: string;
    stdin_closed?: boolean;
    output_left_open?: boolean;
    stdout_sha256?: string;
    stderr_sha256?: string;
    files?: (FileInfo & { omitted?: boolean })[];
    others?: Record<string, string>;
    tool_calls?: {
      count: number;
      /** The first 100. */
      listed: { name: string; arguments_sha256: string; value_sha256?: string; error_sha256?: string }[];
      unanswered?: number[];
      sha256: string;
    };
  };
  reported?: {
    completed: boolean;
    error?: { name: string; message_sha256: string; traceback_sha256: string };
    value_sha256?: string;
    displays_sha256?: string[];
  };
}

export interface SandboxOptions {
  state?: State;
  environment?: string;
  ttlSeconds?: number;
  limits?: Limits;
  network?: Network;
  rollback?: boolean;
  /** The id of one to begin as. What is left out here is then as in the snapshot. */
  snapshot?: string;
  /** Your own, to find the sandbox by. */
  metadata?: Record<string, string>;
  /** For every call, beneath the call's own. */
  env?: Record<string, string>;
}

export interface SandboxInfo {
  id: string;
  state: State;
  status: "running" | "paused";
  environment: string;
  generation: number;
  limits: Limits;
  network?: Network;
  rollback: boolean;
  created_at: string;
  expires_at: string;
  metadata?: Record<string, string>;
}

/** For a fork or a snapshot. */
export interface CopyOptions {
  /** Without it, a snapshot stays until it is deleted. */
  ttlSeconds?: number;
  /** In place of the sandbox's. */
  metadata?: Record<string, string>;
}

export interface SnapshotInfo {
  id: string;
  /** The one that it was taken of, and the id of its last receipt then. */
  sandbox: string;
  parent?: string;
  state: State;
  environment: string;
  size: number;
  created_at: string;
  expires_at?: string;
  metadata?: Record<string, string>;
}

export interface Environment {
  name: string;
  python: string;
  digest: string;
  packages: { name: string; version: string }[];
  /** Absent if it runs no JavaScript. */
  node?: { version?: string; packages: { name: string; version: string }[] };
}
