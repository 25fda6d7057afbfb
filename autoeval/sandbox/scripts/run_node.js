// In the sandbox: runs a program and then its tests, and reports each stage that was reached.
// A report carries the job's secret, so that neither printing nor exiting can stand for one.
(async () => {
  const { readFileSync, writeFileSync, writeSync, closeSync, openSync } = require("node:fs");
  const { Script, runInThisContext } = require("node:vm");
  const { ok } = require("node:assert");
  const job = JSON.parse(readFileSync(0, "utf8"));
  closeSync(0);
  openSync("/dev/null", "r");
  writeSync(job.report, "started\n");
  const report = (stage) => writeSync(job.report, `\n${job.secret} ${stage}\n`);
  const leave = process.reallyExit.bind(process);

  // A package, a browser or a test framework.
  const names = /^(document|window|alert|prompt|localStorage|describe|it|test|expect) is not def/;
  const fail = (error) => {
    if (/MODULE_NOT_FOUND/.test(error?.code) || names.test(error?.message)) report("lacking");
    leave(1);
  };
  process.on("uncaughtException", fail);
  process.exit = (status) => {
    if (!status && !job.tests) report("ran");
    leave(1);
  };

  // Gives a function that evaluates the tests where they can see the program's definitions.
  async function load(source) {
    let script;
    try {
      script = new Script(source);
    } catch {
      writeFileSync("/tmp/solution.mjs", `${source}\n;export const see_ = (code) => eval(code);`);
      return (await import("/tmp/solution.mjs")).see_;
    }
    script.runInThisContext();
    return runInThisContext;
  }

  const required = (tests) =>
    tests.replace(
      /^import\s+(?:\*\s+as\s+)?([^'"]+?)\s+from\s+(['"].+?['"])/gm,
      (_, bound, name) =>
        `const ${bound.replace(/\sas\s/g, ": ").split(/,\s*(?=\{)/).map(
          (part) => `${part} = require(${name})`,
        )}`,
    );

  // Timers and promises may still throw, and node:test gives its verdict, until node is idle.
  const whenIdle = (stage) =>
    process.once("beforeExit", () =>
      process.once("exit", (status) => status || process.exitCode || report(stage)),
    );

  try {
    require.main = job.tests ? undefined : module;
    const evaluate = await load(job.source);
    if (!job.tests) return whenIdle("ran");
    report("ran");
    console.assert = (truth) => ok(truth); // by itself it only prints
    globalThis.assert ??= require("node:assert");
    await evaluate(`(async () => {${required(job.tests)}\n})()`);
    whenIdle("passed");
  } catch (error) {
    fail(error);
  }
})();
