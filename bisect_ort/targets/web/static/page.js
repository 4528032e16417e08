// Takes jobs from the server. The runtime lives in a worker, so that one that hangs can be ended, and a new worker is
// as good as a new page: it has its own WebAssembly memory, device and shader cache.
"use strict";

const compiled = {};
let worker = null;
let models = 0;
let isConnected = false;

function show(text) {
  document.getElementById("status").textContent = text;
}

function answer(id, reply) {
  return fetch("answer", {method: "POST", body: JSON.stringify({id, ...reply})});
}

async function describe({powerPreference}) {
  // A GPU process that can't start its driver may never answer.
  const noAdapter = new Promise(resolve => setTimeout(resolve, 20000, null));
  const adapter = await Promise.race([navigator.gpu?.requestAdapter({powerPreference: powerPreference ?? undefined}), noAdapter]);
  const info = adapter?.info ?? {};
  const names = [info.vendor, info.architecture, info.description].filter(Boolean);
  return {
    user_agent: navigator.userAgent,
    platform: navigator.platform,
    adapter: adapter ? names.join(", ") || "unnamed" : null,
    is_software: Boolean(info.isFallbackAdapter ?? adapter?.isFallbackAdapter),
    has_float16: Boolean(adapter?.features.has("shader-f16")),
  };
}

function reset() {
  worker?.terminate();
  worker = null;
}

async function take(job) {
  if (job.call === "describe") return answer(job.id, {facts: await describe(job)});
  if (job.call === "reset") return answer(job.id, reset());
  if (job.call === "load") show(`Running model ${++models}, of ${job.nodes} node${job.nodes === 1 ? "" : "s"}.`);
  worker ??= new Worker("worker.js");
  worker.onerror = event => answer(job.id, {error: event.message ?? "the worker did not start"});
  worker.onmessage = ({data}) => Object.assign(compiled, data);
  worker.postMessage([job, compiled]);
}

const jobs = new EventSource("jobs");
jobs.onopen = () => {
  isConnected = true;
  show("Connected.");
};
jobs.onmessage = ({data}) => take(JSON.parse(data));
jobs.onerror = () => {
  jobs.close();
  reset();
  show(isConnected ? "The command has ended. You can close this tab." : "Another tab has this job, or it has ended.");
};
addEventListener("pagehide", () => isConnected && navigator.sendBeacon("closed"));
