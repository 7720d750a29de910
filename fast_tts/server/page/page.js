import { PEAK_SAMPLES, RATE, Speech } from "./speech.js";

const $ = (id) => document.getElementById(id);
const NO_SERVER = "The server does not answer. Is fast-tts serve running?";
const NO_WORDS = "There is nothing to say: the text has no words. Emoji, punctuation and code are not spoken.";
const DESIGN = "(designed from a description)"; // No voice can have this name.
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]/u;
const CUT_OFF = {
  budget: "the model did not stop by itself",
  max_seq_len: "it was too long for the server's --max-seq-len",
  silence: "the model fell silent",
  loop: "the model repeated itself",
};

let running = null; // The latest request.
let shown = null; // The latest one that gave audio.
let server = {};
let models = [];
let voices = [];

/** An error that ends when the server is ready again. */
class NotReady extends Error {}

function report(message, isError = false, line = $("status")) {
  line.textContent = message;
  line.classList.toggle("error", isError);
}

async function showError(error, line = $("status")) {
  report(error.message, true, line);
  while (error instanceof NotReady && line.textContent === error.message) {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    const health = await fetch("health").catch(() => null);
    if (health?.ok && line.textContent === error.message) {
      report("The server is ready.", false, line);
      await connect().catch(showError);
    }
  }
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
  const response = await fetch(path, { ...options, headers }).catch(() => Promise.reject(new NotReady(NO_SERVER)));
  if (response.ok) return response;
  if (response.status === 401) {
    $("locked").hidden = false;
    throw new Error(key ? "This API key is wrong." : "Enter the server's API key.");
  }
  const body = await response.json().catch(() => null);
  const Kind = response.status > 501 ? NotReady : Error;
  throw new Kind(body?.error ? inPlainWords(body.error) : `The server answered ${response.status}.`);
}

/** `growth` is how much larger it is when it is sent. */
async function chosenClip(growth) {
  const [clip] = $("clip").files;
  const mostMb = server.max_upload_mb / growth;
  if (clip?.size > 1e6 * mostMb) {
    throw new Error(`The clip is ${(clip.size / 1e6).toFixed(1)} MB, and the limit is ${+mostMb.toFixed(2)} MB.`);
  }
  if (!clip) return null;
  const unreadable = new Error("The clip was moved, changed or deleted after you chose it. Choose it again.");
  const bytes = await clip.arrayBuffer().catch(() => Promise.reject(unreadable));
  return new File([bytes], clip.name, { type: clip.type });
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
  const clip = await chosenClip(4 / 3); // As base64.
  const voice = $("voice").value;
  if (clip && !chosenModel()) throw new Error("This server can no longer clone a voice. Remove the clip.");
  if (!clip && !$("voice").length) throw new Error("This server has no voice of its own. Choose a clip to clone.");
  if (!chosenModel()) {
    await ask("v1/models"); // A wrong key also hides the saved voices.
    throw new Error(`The voice “${voice || "default"}” is no longer on the server. Choose another.`);
  }
  return JSON.stringify({
    input: $("text").value,
    ...(voice === DESIGN && !clip ? { task_type: "VoiceDesign" } : { voice }),
    language: $("language").value,
    speed: $("speed").valueAsNumber,
    instructions: $("instructing").hidden ? "" : $("instructions").value,
    response_format: "pcm",
    stream_format: "sse",
    word_timestamps: true,
    subtitles: "srt",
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
    speech.words.push(...event.words);
    if (event.type === "speech.audio.done") {
      speech.subtitles = event.subtitles;
      if (shown === speech) showWords();
      const cause = event.finish_reasons.map((reason) => CUT_OFF[reason]).find(Boolean);
      if (!event.finish_reasons.length) throw new Error(NO_WORDS);
      if (cause) throw new Error(`The speech was cut off, because ${cause}.`);
      speech.isWhole = true;
      return "Done.";
    }
    const elapsedMs = performance.now() - started;
    const bytes = Uint8Array.from(atob(event.audio), (letter) => letter.charCodeAt(0));
    speech.add(new Int16Array(bytes.buffer), elapsedMs / 1000);
    if (shown !== speech && !bytes.some(Boolean)) continue; // A text with no words must not replace the last speech.
    if (shown !== speech) $("spoken").replaceChildren();
    shown = speech;
    showWords();
    $("first-audio").textContent = `${Math.round(1000 * speech.first.elapsedSec)} ms`;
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
  markHeardWord();
  if (!speech.isOver) requestAnimationFrame(() => animate(speech));
}

function showWords() {
  for (const { word } of shown.words.slice($("spoken").children.length)) {
    const isJoined = UNSPACED.test(word) && UNSPACED.test($("spoken").lastChild?.textContent);
    $("spoken").append(isJoined ? "" : " ", Object.assign(document.createElement("span"), { textContent: word }));
  }
  $("subtitles").disabled = !shown.subtitles;
}

function markHeardWord() {
  const box = $("spoken");
  const [before, word] = [box.querySelector(".heard"), box.children[shown?.heardWord]];
  if (word === before) return;
  before?.classList.remove("heard");
  word?.classList.add("heard");
  if (word) box.scrollTop = word.offsetTop - box.clientHeight / 3;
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
  const heardPeaks = (shown.heardSec * RATE) / PEAK_SAMPLES;
  for (let index = 0; index * bar < width; index++) {
    const first = Math.floor(index * peaksPerBar);
    const peak = Math.max(0.01, ...shown.peaks.slice(first, Math.ceil((index + 1) * peaksPerBar)));
    pen.fillStyle = first < heardPeaks ? heard : unheard;
    pen.fillRect(index * bar, (height * (1 - peak)) / 2, (2 * bar) / 3, height * peak);
  }
}

function download(blob, extension) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(blob);
  link.download = `${shown.isWhole ? "speech" : "speech-unfinished"}.${extension}`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

/** A choice that is gone stays chosen, so that nothing else is used in its place unnoticed. */
function setOptions(select, names, hasDefault) {
  const values = [...(hasDefault ? [""] : []), ...names];
  const chosen = select.length ? select.value : values[0];
  const options = values.map((value) => new Option(value || "default", value, false, value === chosen));
  const isGone = chosen !== undefined && !values.includes(chosen);
  if (isGone) options.unshift(new Option(`${chosen || "default"} (not available)`, chosen, false, true));
  select.replaceChildren(...options);
}

async function describeServer() {
  const lists = ["v1/audio/models", "v1/audio/voices"].map(async (path) => (await ask(path)).json());
  [{ models, server }, { voices }] = await Promise.all(lists);
  const designer = models.find((model) => model.task_type === "VoiceDesign");
  if (designer && designer.id !== server.default_voice_model) voices.push({ id: DESIGN, model: designer.id });
  $("model").textContent = models.map(({ id }) => id).join(", ");
  $("saving").hidden = !server.allows_voice_upload;
  setOptions($("voice"), voices.map(({ id }) => id), server.has_default_voice);
  showChoice();
}

const chosenVoice = () => voices.find(({ id }) => id === $("voice").value);
const cloningModel = () => models.find((model) => model.task_type === "Base");

/** The checkpoint that will speak, if the server has one for the choice. */
function chosenModel() {
  if ($("clip").files.length) return cloningModel();
  const name = $("voice").value ? chosenVoice()?.model : server.default_voice_model;
  return models.find(({ id }) => id === name);
}

/** A clip takes the place of the voice. The other fields are those of the checkpoint that will speak. */
function showChoice() {
  const [clip] = $("clip").files;
  const model = chosenModel() ?? models[0];
  $("cloning").disabled = !clip && !cloningModel();
  $("clip-actions").hidden = !clip;
  $("voice").hidden = Boolean(clip) || !$("voice").length;
  $("delete").hidden = $("voice").hidden || !chosenVoice()?.can_delete;
  $("no-voice").hidden = !$("voice").hidden;
  $("no-voice").textContent = clip ? "The clip below" : "Choose a clip below";
  if (!model) return;
  setOptions($("language"), model.languages, true);
  $("instructing").hidden = !model.follows_instructions;
  $("instructions-label").textContent = model.task_type === "VoiceDesign" ? "Description of the voice" : "Instructions";
  $("words").hidden = !model.words;
  if (model.words) {
    $("words").textContent = `This voice knows only these words: ${model.words.join(", ")}.`;
    if ($("text").value === $("text").defaultValue) $("text").value = model.words.slice(0, 6).join(" ");
  }
}

/** The words of one clip are wrong for another. */
function changeClip() {
  if (!$("clip-actions").hidden) $("transcript").value = "";
  showChoice();
}

function removeClip() {
  $("clip").value = "";
  changeClip();
}

async function saveVoice() {
  const body = new FormData();
  body.set("name", $("name").value);
  body.set("ref_text", $("transcript").value);
  body.set("audio_sample", await chosenClip(1));
  const { voice } = await (await ask("v1/audio/voices", { method: "POST", body })).json();
  $("name").value = "";
  removeClip();
  $("voice").replaceChildren(new Option(voice.name, voice.id));
  await describeServer();
  return `Saved as ${voice.name}.`;
}

async function deleteVoice() {
  const name = $("voice").value;
  if (!confirm(`Delete the voice “${name}” from the server?`)) return "";
  await ask(`v1/audio/voices/${encodeURIComponent(name)}`, { method: "DELETE" });
  $("voice").replaceChildren();
  await describeServer();
  return `Deleted ${name}.`;
}

/** These changes have their own line, which the speech's status does not replace. */
function changesVoices(button, change) {
  button.addEventListener("click", async () => {
    const line = $("voice-status");
    button.disabled = true;
    await change().then((message) => report(message, false, line), (error) => void showError(error, line));
    button.disabled = false;
  });
}

async function connect() {
  await describeServer();
  await ask("v1/models"); // Shows the key's field, if one is needed.
  if (!server.streams) throw new NotReady("The server is still loading its model.");
}

$("form").addEventListener("submit", (event) => {
  event.preventDefault();
  speak().catch(showError);
});
$("text").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("form").requestSubmit();
});
$("stop").addEventListener("click", () => finish("Stopped."));
$("download").addEventListener("click", () => download(shown.wav(), "wav"));
$("subtitles").addEventListener("click", () => download(new Blob([shown.subtitles]), "srt"));
$("key").addEventListener("change", () => connect().then(() => $("stop").disabled && report(""), showError));
$("voice").addEventListener("change", showChoice);
$("clip").addEventListener("change", changeClip);
$("remove-clip").addEventListener("click", removeClip);
$("name").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault(); // It would speak.
  $("save").click();
});
changesVoices($("save"), saveVoice);
changesVoices($("delete"), deleteVoice);
addEventListener("focus", () => describeServer().catch(() => {}));
addEventListener("resize", draw);
connect().catch(showError);
