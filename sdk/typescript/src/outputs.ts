import { either, newDecoder } from "./bytes.js";
import type { Output, Result } from "./types.js";

/** Yields stdout, stderr and the displays in the order in which the code made them. */
export function* outputs(result: Result): Generator<Output> {
  const streams = {
    stdout: { left: either(result.stdout, result.stdout_base64), decoder: newDecoder() },
    stderr: { left: either(result.stderr, result.stderr_base64), decoder: newDecoder() },
  };
  const displays = result.displays.values();
  const rest = (["stdout", "stderr"] as const).map((type) => ({ type, bytes: Infinity }));
  for (const { type, bytes = 0 } of [...(result.order ?? []), ...rest]) {
    if (type === "display") {
      const display = displays.next().value;
      if (display) yield { type, display };
    } else if (type in streams) {
      // A character may span two stretches.
      const { left, decoder } = streams[type];
      const text = decoder.decode(left.subarray(0, bytes), { stream: bytes < left.length });
      streams[type].left = left.subarray(bytes);
      if (text) yield { type, text };
    }
  }
  for (const display of displays) yield { type: "display", display };
}
