// graphile-worker, on the fastest settings found. Each role mirrors the Python one of its name,
// for jobs of the plain shape. `benchmarks/node.py` is the other end of stdin and stdout.

import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

import { Logger, makeWorkerUtils, run, runMigrations } from "graphile-worker";
import pg from "pg";

const BATCH = 1000;
const FOR_A_BACKLOG = {
  concurrentJobs: 24,
  localQueue: { size: 2000 },
  completeJobBatchDelay: 0,
  failJobBatchDelay: 0,
};
const FOR_A_STEADY_RATE = {
  concurrentJobs: 100,
  localQueue: { size: 101 },
  completeJobBatchDelay: 50,
  failJobBatchDelay: 50,
};

const [role, url, args] = process.argv.slice(2);
const logger = new Logger(() => () => {});
const input = createInterface({ input: process.stdin }).on("close", () => process.exit());
const lines = input[Symbol.asyncIterator]();
const send = (message = null) => console.log(JSON.stringify(message));
const microseconds = () => Number(process.hrtime.bigint() / 1000n);

function fail(error) {
  throw error;
}

async function waitForStart() {
  send();
  await lines.next();
}

async function connect(max, opened) {
  const pgPool = new pg.Pool({ connectionString: url, max });
  pgPool.on("error", fail).on("connect", (client) => client.on("error", fail));
  const clients = await Promise.all(Array.from({ length: opened }, () => pgPool.connect()));
  for (const client of clients) client.release();
  return { pgPool, utils: await makeWorkerUtils({ pgPool, logger }) };
}

function startWorker(pgPool, worker, kind0) {
  return run({ pgPool, logger, preset: { worker }, taskList: { kind0 }, parsedCronItems: [] });
}

const roles = {
  install: () => runMigrations({ connectionString: url, logger }),

  async insert_in_batches(jobs) {
    const { utils } = await connect(1, 1);
    const start = microseconds();
    for (let first = 0; first < jobs; first += BATCH) {
      const job = (_, n) => ({ identifier: "kind0", payload: { n: first + n } });
      await utils.addJobs(Array.from({ length: Math.min(BATCH, jobs - first) }, job));
    }
    return (microseconds() - start) / 1e6;
  },

  async work(jobs) {
    const { pgPool } = await connect(10, 10);
    await waitForStart();
    const atStart = process.cpuUsage();
    let calls = 0;
    const runner = await startWorker(pgPool, FOR_A_BACKLOG, () => {
      if (++calls === jobs) {
        const { user, system } = process.cpuUsage(atStart);
        send((user + system) / 1e6);
      }
    });
    await runner.promise;
  },

  async insert_steadily(phases, lanes) {
    const { utils } = await connect(lanes, 1);
    for (const [rate, jobs] of phases) {
      await waitForStart();
      const start = microseconds();
      let next = 0;
      const lane = async () => {
        while (next < jobs) {
          let n = Math.round(start + (next++ * 1e6) / rate);
          const early = n - microseconds();
          if (early > 0) {
            await sleep(early / 1000);
            n = microseconds();
          }
          await utils.addJob("kind0", { n });
        }
      };
      await Promise.all(Array.from({ length: lanes }, lane));
      send((microseconds() - start) / 1e6);
    }
    await waitForStart();
  },

  async work_slowly([shortest, longest]) {
    const { pgPool } = await connect(10, 1);
    const starts = [];
    await waitForStart();
    await startWorker(pgPool, FOR_A_STEADY_RATE, ({ n }) => {
      starts.push([n, microseconds()]);
      return sleep(1000 * (shortest + Math.random() * (longest - shortest)));
    });
    await lines.next();
    return starts;
  },
};

send(await roles[role](...JSON.parse(args)));
