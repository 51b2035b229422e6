export { Client, Sandbox, type ClientOptions } from "./client.js";
export { ArchiveError, Problem, SealboxError, TransportError, VerificationError } from "./errors.js";
export { outputs } from "./outputs.js";
export { checkChain, Keys, openReceipt } from "./receipt.js";
export type * from "./types.js";
export { verify, type Demands } from "./verify.js";
