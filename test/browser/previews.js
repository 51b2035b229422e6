/* global document, window */
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, test } from "node:test";

import { chromium } from "playwright-core";

const { TEST_SANDBOX: sandbox, TEST_TOKEN: token, TEST_LINK: link, TEST_NEIGHBOUR: neighbour } = process.env;
const { origin, host } = new URL(link);
const headers = { Authorization: `Bearer ${token}` };

// Vite has no settings here: a preview must need none.
const argv = ["node", "node_modules/vite/bin/vite.js"];
const vite = await (await fetch(`${sandbox}/processes`, { method: "POST", headers, body: JSON.stringify({ argv }) })).json();
while (!(await fetch(`${sandbox}/ports/5173/`, { method: "HEAD", headers })).ok) {
  const now = await (await fetch(`${sandbox}/processes/${vite.id}?wait=0.1`, { headers })).json();
  assert.equal(now.status, "running", JSON.stringify(now));
}

const browser = await chromium.launch({
  executablePath: process.env.TEST_CHROMIUM,
  // No name but localhost's can be looked up, so nothing leaves this machine.
  args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE *.localhost, EXCLUDE 127.0.0.1"],
});
after(() => browser.close());

/** Returns a page in a browser profile of its own. */
async function newPage(t, options = {}) {
  const context = await browser.newContext(options);
  context.setDefaultTimeout(150_000);
  t.after(() => context.close());
  return context.newPage();
}

const shows = (page, text) => page.locator("h1", { hasText: text }).waitFor();

test("a link opens Vite, and an edit shows with no reload", async (t) => {
  const page = await newPage(t);
  assert.equal((await page.goto(origin)).status(), 403);
  const connected = page.waitForEvent("console", (message) => message.text().includes("[vite] connected"));
  await page.goto(link);
  await Promise.all([shows(page, "first"), connected]);
  assert.equal(page.url(), `${origin}/`);
  assert.equal(await page.evaluate(() => document.cookie), "");

  await page.evaluate(() => (window.sameDocument = true));
  assert.ok((await fetch(`${sandbox}/files/word.js`, { method: "PUT", headers, body: 'export const word = "second";' })).ok);
  await shows(page, "second");
  assert.equal(await page.evaluate(() => window.sameDocument), true);
});

test("a link works in another site's frame", async (t) => {
  const site = createServer((_, reply) => reply.writeHead(200, { "Content-Type": "text/html" }).end(`<iframe src="${link}"></iframe>`));
  await once(site.listen(0, "127.0.0.1"), "listening");
  t.after(() => site.close().closeAllConnections());
  const page = await newPage(t);
  await page.goto(`http://127.0.0.1:${site.address().port}`);
  await shows(page.frameLocator("iframe"), /first|second/);
});

test("a neighbour can neither use a preview nor give it a cookie", async (t) => {
  const page = await newPage(t);
  const tryPreview = () =>
    page.evaluate(
      (host) =>
        Promise.all([
          fetch(`http://${host}/word.js`, { credentials: "include" }).then((reply) => reply.ok, () => false),
          new Promise((done) => Object.assign(new WebSocket(`ws://${host}/`, "vite-ping"), { onopen: () => done(true), onerror: () => done(false) })),
        ]),
      host,
    );
  await page.goto(link);
  assert.deepEqual(await tryPreview(), [true, true]);
  await page.goto(neighbour);
  assert.equal(await page.evaluate(() => document.cookie), "planted=1");
  assert.deepEqual(await tryPreview(), [false, false]);
  await page.goto(origin);
  assert.equal(await page.evaluate(() => document.cookie), "");
});

test("on the API's origin a page runs no script and sets no cookie", async (t) => {
  const page = await newPage(t, { extraHTTPHeaders: headers });
  await page.goto(`${sandbox}/ports/8000/`);
  assert.equal(await page.textContent("h1"), "not run");
  assert.deepEqual(await page.context().cookies(), []);
});
