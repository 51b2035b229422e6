// Interrupts a cell. A thread waits for that, as the main one may never come back to its event loop.
"use strict";

const { Session } = require("node:inspector");
const { Socket } = require("node:net");
const { createInterface } = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");
const threads = require("node:worker_threads");

// How long the main thread has to notice by itself.
const GRACE_MS = 50;
// The threads share two numbers: how many cells have ended, and the last that was interrupted, counted from 1.
const [ENDED, INTERRUPTED] = [0, 1];
// The first is this while the main thread is being stopped.
const STOPPING = -1;
// With async hooks in use, Node.js aborts if it finds that a callback has begun and not ended. This global makes it forget.
const FORGET = "$forgetCallbacks";

/** In the main thread: calls onInterrupt when a cell may have to stop. */
function watch(fd, onInterrupt) {
  Object.defineProperty(globalThis, FORGET, { value: forgetCallbacks });
  const cells = new Int32Array(new SharedArrayBuffer(8));
  const worker = new threads.Worker(__filename, { workerData: { fd, cells }, execArgv: [], stdout: true, stderr: true });
  worker.on("message", onInterrupt);
  worker.on("error", () => {}); // With no room for the thread, an interrupt kills the process.
  worker.unref();
  return {
    isInterrupted: (number) => Atomics.load(cells, INTERRUPTED) === number,
    /** Returns only once no interrupt can stop the main thread for this cell. */
    end(number) {
      while (Atomics.compareExchange(cells, ENDED, number - 1, number) === STOPPING);
    },
  };
}

function forgetCallbacks() {
  require("internal/async_hooks").clearAsyncIdStack();
}

/** Ends the JavaScript that calls this, past any catch or finally. */
function stopHere() {
  const session = new Session();
  session.connect();
  forgetCallbacks();
  session.post("Runtime.terminateExecution");
  for (;;);
}

async function serve({ fd, cells }) {
  for await (const line of createInterface(new Socket({ fd, writable: false }))) {
    const number = Number(line);
    Atomics.store(cells, INTERRUPTED, number);
    for (;;) {
      threads.parentPort.postMessage(null);
      await sleep(GRACE_MS);
      if (Atomics.compareExchange(cells, ENDED, number - 1, STOPPING) !== number - 1) break;
      await stopMainThread();
      Atomics.store(cells, ENDED, number - 1);
    }
  }
}

async function stopMainThread() {
  const session = new Session();
  session.connectToMainThread();
  session.post("Runtime.evaluate", { expression: `${FORGET}()` });
  await new Promise((resolve) => session.post("Runtime.terminateExecution", resolve));
  session.disconnect();
}

if (!threads.isMainThread) serve(threads.workerData);

module.exports = { stopHere, watch };
