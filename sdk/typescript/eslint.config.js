import js from "@eslint/js";
import ts from "typescript-eslint";

const globals = ["AbortController", "AbortSignal", "Blob", "Buffer", "ReadableStream", "Response", "URL", "console", "fetch", "process"];

export default ts.config(
  { ignores: ["dist"] },
  js.configs.recommended,
  ts.configs.recommended,
  { languageOptions: { globals: Object.fromEntries(globals.map((name) => [name, "readonly"])) } },
);
