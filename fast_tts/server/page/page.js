import { PEAK_SAMPLES, RATE, Speech } from "./speech.js";

const $ = (id) => document.getElementById(id);
const NO_SERVER = "The server does not answer. Is fast-tts serve running?";
const CUT_OFF = {
  budget: "the model did not stop by itself",
  max_seq_len: "it was too long for the server's --max-seq-len",
  silence: "the model fell silent",
  loop: "the model repeated itself",
};

let running = null; // The latest request.
let shown = null; // The latest one that gave audio.
let server = {};

function report(message, isError = false) {
  $("status").textContent = message;
  $("status").classList.toggle("error", isError);
}

function inPlainWords({ message }) {
  const plain = message
    .replace(/\b(ref_audio|audio_sample)\b/g, "the clip")
    .replace(/\bref_text\b/g, "the clip's text")
    .replace(/^input\b/, "the text")
    .replace(/^speed: Input/, "the speed");
  return plain[0].toUpperCase() + plain.slice(1);
}

async function ask(path, options = {}) {
  const key = $("key").value.trim();
  if (/[^!-~]/.test(key)) throw new Error("An API key has no spaces, curly quotes or accents. Check what you pasted.");
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(path, { ...options, headers }).catch(() => Promise.reject(new Error(NO_SERVER)));
  if (response.ok) return response;
  if (response.status === 401) {
    $("locked").hidden = false;
    throw new Error(key ? "This API key is wrong." : "Enter the server's API key.");
  }
  const body = await response.json().catch(() => null);
  throw new Error(body?.error ? inPlainWords(body.error) : `The server answered ${response.status}.`);
}

/** `growth` is how much larger it is when it is sent. */
function chosenClip(growth) {
  const [clip] = $("clip").files;
  const mostMb = server.max_upload_mb / growth;
  if (clip?.size > 1e6 * mostMb) {
    throw new Error(`The clip is ${(clip.size / 1e6).toFixed(1)} MB, and the limit is ${+mostMb.toFixed(2)} MB.`);
  }
  return clip;
}

function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

async function requestBody() {
  const clip = chosenClip(4 / 3); // As base64.
  if (!clip && !$("voice").length) throw new Error("This server has no voice of its own. Choose a clip to clone.");
  return JSON.stringify({
    input: $("text").value,
    voice: $("voice").value,
    language: $("language").value,
    speed: $("speed").valueAsNumber,
    instructions: $("instructing").hidden ? "" : $("instructions").value,
    response_format: "pcm",
    stream_format: "sse",
    ...(clip && { ref_audio: await dataUrl(clip), ref_text: $("transcript").value }),
  });
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value } = await reader.read().catch(() => ({}));
    if (value === undefined) throw new Error("The speech stopped, because the connection to the server was lost.");
    const events = (rest + value).split("\n\n");
    rest = events.pop();
    yield* events.map((event) => JSON.parse(event.slice("data:".length)));
  }
}

/** Returns what to say at the end. */
async function receive(speech) {
  await describeServer(); // It may have been restarted with another model.
  const body = await requestBody();
  const started = performance.now();
  const response = await ask("v1/audio/speech", { method: "POST", body, signal: speech.request.signal });
  for await (const event of eventsOf(response)) {
    if (speech.isOver) return null;
    if (event.type === "error") throw new Error(`The speech stopped: ${event.error.message}`);
    if (event.type === "speech.audio.done") {
      const cause = event.finish_reasons.map((reason) => CUT_OFF[reason]).find(Boolean);
      if (cause) throw new Error(`The speech was cut off, because ${cause}.`);
      speech.isWhole = true;
      return "Done.";
    }
    const elapsedMs = performance.now() - started;
    if (!speech.samples) $("first-audio").textContent = `${Math.round(elapsedMs)} ms`;
    const bytes = Uint8Array.from(atob(event.audio), (letter) => letter.charCodeAt(0));
    speech.add(new Int16Array(bytes.buffer), elapsedMs / 1000);
    shown = speech;
    $("length").textContent = `${(speech.samples / RATE).toFixed(1)} s`;
    $("real-time").textContent = `${((1000 * speech.samples) / RATE / elapsedMs).toFixed(1)}×`;
    $("download").disabled = false;
    report(speech.held.length ? "Buffering…" : "Speaking…");
  }
}

async function speak() {
  running?.stop();
  const speech = (running = new Speech($("text").value));
  $("stop").disabled = false;
  report("Waiting…");
  animate(speech);
  const ending = await receive(speech).catch((error) => void (speech.isOver || showError(error)));
  speech.playHeld();
  if (ending && !speech.isOver) report("Speaking…");
  while (speech.unheardSec) await new Promise((resolve) => setTimeout(resolve, 50));
  await new Promise((resolve) => setTimeout(resolve, 1000 * (speech.output.outputLatency || 0) + 100));
  if (!speech.isOver) finish(ending);
}

function finish(message) {
  running.stop();
  $("stop").disabled = true;
  if (message) report(message);
}

function animate(speech) {
  if (speech !== running) return;
  draw();
  if (!speech.isOver) requestAnimationFrame(() => animate(speech));
}

function draw() {
  const canvas = $("waveform");
  const width = (canvas.width = canvas.clientWidth * devicePixelRatio);
  const height = (canvas.height = canvas.clientHeight * devicePixelRatio);
  if (!shown?.samples) return;
  const pen = canvas.getContext("2d");
  const colours = getComputedStyle(canvas);
  const [heard, unheard] = ["--accent", "--unheard"].map((name) => colours.getPropertyValue(name));
  const bar = 3 * devicePixelRatio;
  const peaksPerBar = shown.peaks.length / (width / bar);
  const heardPeaks = (shown.samples - shown.unheardSec * RATE) / PEAK_SAMPLES;
  for (let index = 0; index * bar < width; index++) {
    const first = Math.floor(index * peaksPerBar);
    const peak = Math.max(0.01, ...shown.peaks.slice(first, Math.ceil((index + 1) * peaksPerBar)));
    pen.fillStyle = first < heardPeaks ? heard : unheard;
    pen.fillRect(index * bar, (height * (1 - peak)) / 2, (2 * bar) / 3, height * peak);
  }
}

function download() {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(shown.wav());
  link.download = shown.isWhole ? "speech.wav" : "speech-unfinished.wav";
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

function setOptions(select, names, hasDefault) {
  const chosen = select.value;
  const options = names.map((name) => new Option(name, name, false, name === chosen));
  select.replaceChildren(...(hasDefault ? [new Option("default", "")] : []), ...options);
}

async function describeServer() {
  const lists = ["v1/audio/models", "v1/audio/voices"].map(async (path) => (await ask(path)).json());
  const [{ models, server: about }, { voices }] = await Promise.all(lists);
  const [model] = models;
  server = about;
  $("model").textContent = models.map(({ id }) => id).join(", ");
  setOptions($("language"), model.languages, true);
  setOptions($("voice"), voices.map(({ id }) => id), server.has_default_voice);
  $("instructing").hidden = !models.some((each) => each.follows_instructions);
  $("cloning").disabled = !models.some((each) => each.task_type === "Base");
  if ($("cloning").disabled) $("clip").value = "";
  $("saving").hidden = !server.allows_voice_upload;
  $("words").hidden = !model.words;
  if (model.words) {
    $("words").textContent = `This voice knows only these words: ${model.words.join(", ")}.`;
    if ($("text").value === $("text").defaultValue) $("text").value = model.words.slice(0, 6).join(" ");
  }
  showClip();
}

/** A clip takes the place of the voice. */
function showClip() {
  const [clip] = $("clip").files;
  $("clip-actions").hidden = !clip;
  $("voice").hidden = Boolean(clip) || !$("voice").length;
  $("no-voice").hidden = !$("voice").hidden;
  $("no-voice").textContent = clip ? "The clip below" : "Choose a clip below";
}

function removeClip() {
  $("clip").value = $("transcript").value = "";
  showClip();
}

async function saveVoice() {
  const body = new FormData();
  body.set("name", $("name").value);
  body.set("ref_text", $("transcript").value);
  body.set("audio_sample", chosenClip(1));
  const { voice } = await (await ask("v1/audio/voices", { method: "POST", body })).json();
  removeClip();
  await describeServer();
  $("voice").value = voice.id;
  report(`Saved as ${voice.name}.`);
}

async function connect() {
  await describeServer();
  await ask("v1/models"); // Shows the key's field, if one is needed.
}

const showError = (error) => report(error.message, true);
$("form").addEventListener("submit", (event) => {
  event.preventDefault();
  speak().catch(showError);
});
$("text").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("form").requestSubmit();
});
$("stop").addEventListener("click", () => finish("Stopped."));
$("download").addEventListener("click", download);
$("key").addEventListener("change", () => connect().then(() => $("stop").disabled && report(""), showError));
$("clip").addEventListener("change", showClip);
$("remove-clip").addEventListener("click", removeClip);
$("save").addEventListener("click", () => saveVoice().catch(showError));
addEventListener("focus", () => describeServer().catch(() => {}));
addEventListener("resize", draw);
connect().catch(showError);
