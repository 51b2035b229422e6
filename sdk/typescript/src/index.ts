export { Client, Sandbox } from "./client.js";
export type { ClientOptions } from "./connection.js";
export { ArchiveError, Problem, SealboxError, TransportError, VerificationError } from "./errors.js";
export { outputs } from "./outputs.js";
export { Process } from "./process.js";
export type * from "./process-types.js";
export { checkChain, Keys, openReceipt } from "./receipt.js";
export type * from "./types.js";
export { verify, verifyProcess, type Demands, type ProcessDemands } from "./verify.js";
