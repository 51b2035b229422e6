// What a coding agent uses of an E2B sandbox, through the current client. python/test_e2b_sandbox.py is its twin.
import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { NotFoundError, Sandbox, SandboxNotRunningError } from "@e2b/code-interpreter";

import { eventually, isPNG } from "./common.js";

async function open(t, options = {}) {
  const sandbox = await Sandbox.create(options);
  t.after(() => sandbox.kill());
  return sandbox;
}

const onGVisor = process.env.TEST_BACKEND === "gvisor";
const stdout = (execution) => execution.logs.stdout.join("");

describe("a sandbox", { concurrency: 2 }, () => {
  test("metrics follow what the code uses", async (t) => {
    const start = new Date(Date.now() - 5000);
    const sandbox = await open(t);
    await sandbox.files.write("f", "x".repeat(3 << 20));
    const [idle] = await sandbox.getMetrics({ start, end: new Date(Date.now() + 600_000) });
    assert.deepEqual([idle.memUsed, idle.cpuUsedPct, idle.diskUsed], [0, 0, 3 << 20]);

    await sandbox.runCode("import time\nheld = b'x' * (100 << 20)\nend = time.process_time() + 0.3\nwhile time.process_time() < end: pass");
    const info = await sandbox.getInfo();
    let all;
    await eventually(async () => (all = await sandbox.getMetrics()).some((m) => m.memUsed > 100 << 20) && all.some((m) => m.cpuUsedPct > 0.1));
    const last = all.at(-1);
    assert.deepEqual([last.memTotal, last.cpuCount], [info.memoryMB << 20, info.cpuCount]);
    assert.ok(last.memUsed < last.memTotal && last.diskUsed >= 3 << 20 && last.diskUsed < 4 << 20, JSON.stringify(last));
    assert.deepEqual(await sandbox.getMetrics({ start: new Date(start - 7200_000), end: new Date(start - 3600_000) }), []);
  });

  test("the user and the working folder", async (t) => {
    const sandbox = await open(t);
    const [line, want] = ["echo $(whoami) $(id -gn) $USER ~ ~user $(pwd) $(pwd -P)", `user user user${" /home/user".repeat(4)}\n`];
    assert.equal((await sandbox.commands.run(line)).stdout, want);
    assert.equal(stdout(await sandbox.runCode(line, { language: "bash" })), want);
    assert.equal(stdout(await sandbox.runCode(`!${line}`)), want);
    assert.deepEqual((await sandbox.runCode("\n    import sys\n    print('a', 1, file=sys.stderr)")).logs.stderr, ["a 1\n"]);
    const python = "import getpass, os, pathlib\nprint(getpass.getuser(), pathlib.Path().owner(), pathlib.Path.cwd(), os.path.expanduser('~'))";
    assert.equal(stdout(await sandbox.runCode(python)), "user user /home/user /home/user\n");
    assert.equal((await sandbox.runCode("`${require('os').userInfo().username} ${process.cwd()}`", { language: "js" })).text, "user /home/user");

    await sandbox.files.write("own.py", "class Kept: n = 7");
    await sandbox.runCode("import own\nkept = own.Kept()\nos.mkdir('sub')\nos.chdir('sub')");
    const [fork] = await sandbox.fork();
    t.after(() => fork.kill());
    assert.equal(stdout(await fork.runCode("print(kept.n, os.getcwd())\n!whoami")), "7 /home/user/sub\nuser\n");
  });

  test("a sandbox boots anew after a pause without memory", { skip: onGVisor && "its kernel has no boot id" }, async (t) => {
    const sandbox = await open(t);
    const ids = [];
    for (const keepMemory of [true, false, true]) {
      ids.push((await sandbox.commands.run("cat /proc/sys/kernel/random/boot_id; ls /dev/shm")).stdout);
      await sandbox.pause({ keepMemory });
      await sandbox.connect();
    }
    assert.match(ids[0], /^[-0-9a-f]{36}\n$/);
    assert.deepEqual([ids[1] === ids[0], ids[2] === ids[0]], [true, false]);
  });

  test("git works on uploads, with a daemon in the background", async (t) => {
    const { commands, files, git } = await open(t);
    await git.configureUser("Ann", "ann@example.com");
    await git.init("/tmp/g/one", { initialBranch: "main" });
    await files.write("/tmp/g/one/a", "1");
    await git.add("/tmp/g/one");
    await git.commit("/tmp/g/one", "first");
    await files.write("/tmp/g/one/a", "2");
    assert.deepEqual((await git.status("/tmp/g/one")).fileStatus.map((file) => file.name), ["a"]);
    const daemon = await commands.run("git daemon --verbose --base-path=/tmp/g --export-all --listen=127.0.0.1", { background: true });
    await eventually(() => daemon.stderr.includes("Ready"));
    await git.clone("git://127.0.0.1/one", { path: "two" });
    assert.deepEqual([await files.read("two/a"), await files.exists(".gitconfig"), await daemon.kill()], ["1", true, true]);
  });

  test("files have their modes, links and names", async (t) => {
    const { commands, files } = await open(t);
    await files.write([{ path: '/tmp/t/say "hi".txt', data: "hi" }, { path: "d/run", data: "echo ran" }]);
    await commands.run("chmod 750 d/run; ln -s run d/near; ln -s /tmp/t d/far; ln -s ../absent d/nowhere; ln -s /etc d/out; cp /tmp/t/* /tmp/copy");
    assert.deepEqual([await files.read("/tmp/copy"), await files.read('d/far/say "hi".txt')], ["hi", "hi"]);
    const listed = (await files.list(".", { depth: 2 })).map((e) => [e.path, e.type, e.permissions, e.size, e.symlinkTarget]);
    assert.deepEqual(listed, [
      ["/home/user/d", "dir", "drwxr-xr-x", Number((await commands.run("stat -c %s d")).stdout), undefined],
      ["/home/user/d/far", "symlink", "Lrwxrwxrwx", 6, "/tmp/t"],
      ["/home/user/d/near", "symlink", "Lrwxrwxrwx", 3, "/home/user/d/run"],
      ["/home/user/d/nowhere", "symlink", "Lrwxrwxrwx", 9, "/home/user/absent"],
      ["/home/user/d/out", "symlink", "Lrwxrwxrwx", 4, "/etc"],
      ["/home/user/d/run", "file", "-rwxr-x---", 8, undefined],
    ]);
    const { mode, owner, group } = await files.getInfo("d/run");
    assert.deepEqual([mode, owner, group, (await files.getInfo("/tmp")).permissions], [0o750, "user", "user", "dtrwxrwxrwx"]);
    const sizes = [(await files.getInfo("/tmp/t")).size, (await files.getInfo("d/near")).mode.toString(8)];
    assert.equal(`${sizes.join("\n")}\n`, (await commands.run("stat -c %s /tmp/t; stat -Lc %a d/near")).stdout);
  });

  test("a file keeps its metadata until an upload replaces it", async (t) => {
    const sandbox = await open(t);
    const { commands, files } = sandbox;
    const [given, metadata] = [{ Owner: 'a "b" <c>', n: "1" }, { owner: 'a "b" <c>', n: "1" }];
    const written = await files.write(["a", "d/z", "edited", "again", "gone"].map((path) => ({ path, data: "same" })), { metadata: given });
    assert.deepEqual([written[1].metadata, (await files.rename("a", "m")).metadata], [metadata, metadata]);
    await files.write("again", "same");
    await commands.run("cp m copy; mv m z; mv d b; echo more >>edited; chmod +x edited; rm gone");
    await commands.run("printf same >gone");
    await sandbox.pause({ keepMemory: false });
    await sandbox.connect();
    const [fork] = await sandbox.fork();
    t.after(() => fork.kill());
    const listed = (await fork.files.list(".", { depth: 2 })).filter((e) => e.metadata).map((e) => [e.path, e.metadata]);
    assert.deepEqual(listed, ["b/z", "edited", "z"].map((name) => [`/home/user/${name}`, metadata]));
    await assert.rejects(files.write("big", "", { metadata: { a: "x".repeat(4096) } }), /4096 bytes in all/);
    await assert.rejects(files.write("big", "", { metadata: { ["k".repeat(247)]: "" } }), /1 to 246 bytes/);
    assert.equal(await files.exists("big"), false);
  });

  test("terminals", async (t) => {
    const { pty, commands } = await open(t);
    let screen = "";
    const onData = (data) => void (screen += Buffer.from(data));
    const type = (pid, text) => pty.sendInput(pid, Buffer.from(text));
    const first = await pty.create({ cols: 81, rows: 25, envs: { WORD: "kept" }, cwd: "/tmp", onData });
    await type(first.pid, "echo $WORD:$(tput cols):$PWD:$(whoami) >&2\n");
    await eventually(() => screen.includes("kept:81:/tmp:user\r\n"));
    await first.disconnect();

    screen = "";
    const again = await pty.connect(first.pid, { onData });
    await pty.resize(first.pid, { cols: 120, rows: 40 });
    await type(first.pid, "sh -c 'stty size; read line'\n");
    await eventually(() => screen.includes("40 120"));
    await type(first.pid, "\x03");
    await eventually(() => /40 120.*\$ /s.test(screen));
    await type(first.pid, "exit 0\n");
    assert.deepEqual([(await again.wait()).exitCode, again.stdout, screen.includes("kept:")], [0, "", false]);

    const second = await pty.create({ cols: 80, rows: 24, onData });
    assert.deepEqual((await commands.list()).map((p) => [p.pid, p.cmd]), [[second.pid, "/bin/bash"]]);
    await assert.rejects(type(second.pid, "echo FORBIDDEN\n"), /not here/);
    assert.deepEqual([await pty.kill(second.pid), await pty.kill(second.pid)], [true, false]);
    await assert.rejects(commands.run(`kill -0 ${second.pid}`), { exitCode: 1 });
    await assert.rejects(pty.create({ cols: 0, rows: 24, onData }), /cols and rows must be from 1/);
  });

  test("watching a folder", async (t) => {
    const sandbox = await open(t);
    const { files } = sandbox;
    await files.write("w/old", "1");
    const [near, deep] = [[], []];
    const watch = await files.watchDir("w", (e) => void near.push(`${e.type} ${e.name}`));
    let ending;
    await files.watchDir("w", (e) => void deep.push(e), { recursive: true, includeEntry: true, onExit: (error) => void (ending = error) });
    await files.write("w/old", "2");
    await files.write("beside", "1");
    await files.rename("w/old", "w/new");
    await sandbox.commands.run("chmod 600 w/new");
    await files.remove("w/new");
    const cell = sandbox.runCode("import os, time\nos.mkdir('w/d')\nopen('w/d/log', 'w').write('abc')\nwhile not os.path.exists('go'): time.sleep(0.02)");
    await eventually(() => deep.some((e) => e.type === "write" && e.name === "d/log" && e.entry.size === 3) && near.includes("create d"));
    await files.write("go", "");
    await cell;
    assert.deepEqual(near.toSorted(), ["chmod new", "create d", "create new", "remove new", "rename old", "write new", "write old"]);
    await watch.stop();

    await assert.rejects(files.watchDir("absent", () => {}), NotFoundError);
    await assert.rejects(files.watchDir("go", () => {}), /not a folder/);
    await sandbox.kill();
    await eventually(() => ending);
    assert.ok(ending instanceof SandboxNotRunningError && /was killed/.test(ending.message), ending);
  });

  test("a command says that its sandbox was killed, or came to its end", async (t) => {
    for (const end of [(sandbox) => sandbox.kill(), (sandbox) => sandbox.setTimeout(1000)]) {
      const sandbox = await open(t);
      const command = await sandbox.commands.run("sleep 600", { background: true });
      await end(sandbox);
      await assert.rejects(command.wait(), (error) => error instanceof SandboxNotRunningError && /was killed or reached its end/.test(error.message));
      await assert.rejects(sandbox.files.list("."), SandboxNotRunningError);
    }
  });

  test("a command says that a child's later output is dropped", async (t) => {
    const { stdout, stderr } = await (await open(t)).commands.run("sleep 600 & echo back");
    assert.equal(stdout, "back\n");
    assert.match(stderr, /^\[sealbox\] A background child .* is dropped/);
  });

  test("figures have their data, and saved pictures are shown", async (t) => {
    const sandbox = await open(t);
    const code = "import matplotlib.pyplot as plt\nplt.bar(['ash', 'oak'], [3, 8], label='planted')\nplt.ylabel('Height (m)');";
    const [{ png, chart }] = (await sandbox.runCode(code)).results;
    assert.ok(isPNG(png));
    assert.deepEqual(chart, {
      type: "bar", title: null, x_label: null, x_unit: null, y_label: "Height (m)", y_unit: "m",
      elements: [{ label: "ash", group: "planted", value: 3 }, { label: "oak", group: "planted", value: 8 }],
    });
    const saved = await sandbox.runCode("from PIL import Image\nImage.new('RGB', (2, 2)).save('p.jpg')\nplt.plot([1])\nplt.savefig('f.png')\nplt.close()");
    assert.deepEqual([saved.error, saved.results.map((result) => isPNG(result.png))], [undefined, [true]]);
  });
});
