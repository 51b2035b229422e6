export { Client, Sandbox, type ClientOptions } from "./client.js";
export { Problem, SealboxError, TransportError, VerificationError } from "./errors.js";
export { checkChain, Keys, openReceipt } from "./receipt.js";
export type * from "./types.js";
export { verify, type Demands } from "./verify.js";
