export const RATE = 24000;
export const PEAK_SAMPLES = 240;
const LEAD_SEC = 0.03; // For the browser to take a chunk in time.
// As in the library's player.
const CLEARLY_FASTER = 3, SPEED_MARGIN = 0.9, PREROLL_SEC = 0.3;
const SEGMENT_CHARS = 300, SEC_FOR_A_CHAR = 0.1;

/** One request's audio: played as it arrives, and kept for the waveform and the download. */
export class Speech {
  constructor(text) {
    this.request = new AbortController();
    this.output = new AudioContext({ sampleRate: RATE });
    this.segmentSec = Math.min(text.length, SEGMENT_CHARS) * SEC_FOR_A_CHAR;
    this.pieces = [];
    this.peaks = [];
    this.held = [];
    this.words = [];
    this.subtitles = "";
    this.samples = 0;
    this.endsAt = 0;
    this.isOver = false;
    this.isWhole = false;
  }

  /** `elapsedSec` counts from the request. */
  add(pcm, elapsedSec) {
    const buffer = new AudioBuffer({ length: pcm.length, sampleRate: RATE });
    const floats = buffer.getChannelData(0);
    pcm.forEach((sample, index) => {
      floats[index] = sample / 32768;
      const peak = Math.floor((this.samples + index) / PEAK_SAMPLES);
      this.peaks[peak] = Math.max(this.peaks[peak] ?? 0, Math.abs(floats[index]));
    });
    this.samples += pcm.length;
    this.pieces.push(pcm);
    this.held.push(buffer);

    // The first chunk's time includes the prefill, so it counts only while it is the only one.
    const before = this.first ?? { samples: 0, elapsedSec: 0 };
    const speed = (this.samples - before.samples) / RATE / (elapsedSec - before.elapsedSec);
    this.first ??= { samples: this.samples, elapsedSec };
    if (this.isPlaying || this.heldSec >= this.secondsNeeded(buffer.duration, speed)) this.playHeld();
  }

  /** Enough to last until the next chunk, and to cover all that generation will fall behind. */
  secondsNeeded(chunkSec, speed) {
    if (speed >= CLEARLY_FASTER) return 0;
    const cost = 1 / (SPEED_MARGIN * speed);
    const toCome = Math.max(0, this.segmentSec - this.heldSec);
    return Math.max(PREROLL_SEC, 2 * chunkSec * cost + toCome * Math.max(0, cost - 1));
  }

  playHeld() {
    if (this.isOver || !this.held.length) return;
    // On a whole sample, or every join would be interpolated.
    if (!this.isPlaying) this.endsAt = Math.ceil((this.output.currentTime + LEAD_SEC) * RATE) / RATE;
    for (const buffer of this.held.splice(0)) {
      const source = new AudioBufferSourceNode(this.output, { buffer });
      source.connect(this.output.destination);
      source.start(this.endsAt);
      this.endsAt += buffer.duration;
    }
  }

  get isPlaying() {
    return this.endsAt >= this.output.currentTime + LEAD_SEC / 3;
  }

  get heldSec() {
    return this.held.reduce((sum, buffer) => sum + buffer.duration, 0);
  }

  get unheardSec() {
    return this.isOver ? 0 : this.heldSec + Math.max(0, this.endsAt - this.output.currentTime);
  }

  get heardSec() {
    return this.samples / RATE - this.unheardSec;
  }

  /** The index of the word that is being heard, or -1. */
  get heardWord() {
    const ms = 1000 * (this.heardSec - (this.output.outputLatency || 0));
    return this.isOver ? -1 : this.words.findIndex((word) => word.start_ms < ms && ms <= word.end_ms);
  }

  stop() {
    if (!this.isOver) this.output.close();
    this.isOver = true;
    this.request.abort();
  }

  wav() {
    const size = 2 * this.samples;
    const format = [new Uint32Array([16]), new Uint16Array([1, 1]), new Uint32Array([RATE, 2 * RATE])];
    const header = ["RIFF", new Uint32Array([size + 36]), "WAVEfmt ", ...format, new Uint16Array([2, 16])];
    return new Blob([...header, "data", new Uint32Array([size]), ...this.pieces], { type: "audio/wav" });
  }
}
