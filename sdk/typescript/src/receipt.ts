import { type Bytes, compare, concat, fromBase64, newDecoder, sha256, utf8 } from "./bytes.js";
import { VerificationError } from "./errors.js";
import { Members, parse } from "./json.js";
import { builtin } from "./node.js";
import type { Receipt } from "./types.js";

const payloadType = "application/vnd.in-toto+json";
const statementType = "https://in-toto.io/Statement/v1";
const predicateType = "https://github.com/sealbox-dev/sealbox/receipt/v1";
const algorithm = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };

/** The public keys that you trust. */
export class Keys {
  private constructor(private readonly byId: Map<string, CryptoKey>) {}

  /** Takes the output of `sealbox key public --all`, or the path of a file that holds it. */
  static async from(source: Keys | string): Promise<Keys> {
    if (source instanceof Keys) return source;
    const pem = source.includes("-----") ? source : await readText(source);
    const blocks = [...pem.matchAll(/-----BEGIN PUBLIC KEY-----([^-]*)-----END PUBLIC KEY-----/g)];
    if (blocks.length === 0 || blocks.length !== pem.split("-----BEGIN").length - 1) {
      throw new TypeError("the key must be PEM public keys alone, as `sealbox key public` prints them");
    }
    const byId = new Map<string, CryptoKey>();
    for (const [, body = ""] of blocks) {
      const spki = fromBase64(body.replace(/\s|\\[nr]/g, "")) ?? new Uint8Array();
      const key = await crypto.subtle.importKey("spki", spki, algorithm, false, ["verify"]).catch((cause: unknown) => {
        throw new TypeError("the key is damaged, or is not an ECDSA P-256 key", { cause });
      });
      byId.set(await sha256(spki), key);
    }
    return new Keys(byId);
  }

  /** Throws unless the key of that id is trusted, and signed the payload. */
  async check(keyId: string, der: Bytes, payload: Bytes): Promise<void> {
    const key = this.byId.get(keyId);
    if (!key) {
      throw new VerificationError("receipt.signatures[0].keyid", `is ${JSON.stringify(keyId.slice(0, 64))}, which is not a trusted key`);
    }
    const signed = concat([utf8(`DSSEv1 ${payloadType.length} ${payloadType} ${payload.length} `), payload]);
    const signature = fixedWidth(der);
    if (!signature || !(await crypto.subtle.verify(algorithm, key, signature, signed))) {
      throw new VerificationError("receipt.payload", "or receipt.signatures[0].sig was changed");
    }
  }
}

async function readText(path: string): Promise<string> {
  const raw = await (await builtin("fs/promises")).readFile(path);
  return new TextDecoder(raw[0] === 0xff ? "utf-16le" : "utf-8").decode(raw);
}

/** WebCrypto takes a signature's two integers as 32 bytes each. Only their one DER spelling is accepted. */
function fixedWidth(der: Bytes): Bytes | undefined {
  const second = 4 + (der[3] ?? 0);
  const integers = [der.subarray(4, second), der.subarray(second + 2)].map((n) => n.subarray(n.findIndex(Boolean)));
  if (integers.some((n) => n.length > 32)) return undefined;
  const tagged = (tag: number, content: number[]): number[] => [tag, content.length, ...content];
  const encoded = tagged(0x30, integers.flatMap((n) => tagged(2, (n[0] ?? 0) < 0x80 ? [...n] : [0, ...n])));
  if (compare(der, Uint8Array.from(encoded)) !== 0) return undefined;
  return concat(integers.flatMap((n) => [new Uint8Array(32 - n.length), n]));
}

/** Returns the content of a bare receipt's JSON, if a trusted key signed it. */
export async function openReceipt(envelope: string, key: Keys | string): Promise<Receipt> {
  return open(new Members("receipt", parse(envelope).exact), await Keys.from(key));
}

export async function open(envelope: Members, keys: Keys): Promise<Receipt> {
  envelope.equal("payloadType", payloadType);
  const payload = envelope.binary("payload");
  const signatures = envelope.items("signatures");
  envelope.require(signatures.length === 1, "signatures", "must hold one signature");
  envelope.end();
  const signature = new Members("receipt.signatures[0]", signatures[0]);
  const [keyId, der] = [signature.text("keyid"), signature.binary("sig")];
  signature.end();
  await keys.check(keyId, der, payload);

  const statement = JSON.parse(newDecoder().decode(payload)) as { _type: string; predicateType: string; predicate: Receipt };
  const known = statement._type === statementType && statement.predicateType === predicateType;
  envelope.require(known, "payload", "is not a receipt that this release can read");
  return { ...statement.predicate, id: await sha256(payload), keyId };
}

/** Of a fork's first receipt: the id of the last one of the sandbox that was copied. */
export const parentOf = ({ kind, observed }: Receipt): string | undefined => (kind === "forked" ? observed.parent : undefined);

/** Throws unless the receipts, oldest first, are an unbroken stretch of one sandbox's history. A fork's goes on from its parent's. */
export function checkChain(receipts: readonly Receipt[]): void {
  if (receipts.length === 0) throw new VerificationError("chain", "needs a receipt");
  receipts.reduce((before, after, i) => {
    const { sandbox } = before.requested;
    const follows = sandbox === after.requested.sandbox && after.observed.previous === before.id;
    if (!sandbox || !(follows || parentOf(after) === before.id)) {
      throw new VerificationError("chain", `breaks between receipts ${i} and ${i + 1}`);
    }
    return after;
  });
}
