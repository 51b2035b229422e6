/** The base of this package's errors. What the code does is never one: see Result.status. */
export class SealboxError extends Error {
  override name = "SealboxError";
}

/** The server could not be reached, or its answer was cut short. */
export class TransportError extends SealboxError {
  override name = "TransportError";
}

/** A folder cannot be packed, or a downloaded archive is damaged or has an entry that is not safe to unpack. */
export class ArchiveError extends SealboxError {
  override name = "ArchiveError";
}

/** The server refused or failed. `code` is stable, such as "busy" or "policy_denied". */
export class Problem extends SealboxError {
  override name = "Problem";

  constructor(
    readonly code: string,
    readonly status: number,
    readonly detail: string,
    readonly rule?: string,
    /** In seconds. */
    readonly retryAfter?: number,
  ) {
    super(`${detail} (${code})`);
  }
}

/** A reply cannot be trusted. `field` names what its receipt contradicts. */
export class VerificationError extends SealboxError {
  override name = "VerificationError";

  constructor(
    readonly field: string,
    reason = "does not match the receipt",
  ) {
    super(`${field || "the document"} ${reason}`);
  }
}

export function problemOf(document: string, status = 0, retryAfter: string | null = null): Problem {
  try {
    const p = JSON.parse(document) as { code: unknown; status: number; title: string; detail?: string; rule?: string };
    if (typeof p.code === "string") {
      return new Problem(p.code, p.status, p.detail ?? p.title, p.rule, Number(retryAfter) || undefined);
    }
  } catch {
    // Something else answered, such as a proxy.
  }
  return new Problem("unavailable", status, `the answer, HTTP ${status}, is not from a sealbox server`);
}
