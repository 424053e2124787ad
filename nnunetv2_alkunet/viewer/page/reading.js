// The open scan: where the reader is looking, what the server last said, and the steps that are sent to it.

import { byId, toast } from "./dom.js";
import { showFindings } from "./findings.js";
import { Pane } from "./pane.js";
import { ask, Scan } from "./server.js";

const POLL_MS = { busy: 150, idle: 1000 };
const SMALLEST_FIELD_MM = 110;

export class Reading {
  // What the panes share.
  level = -500;
  width = 1500;
  slab = 0;
  tool = "move";
  brush = 2;
  showsOutlines = true;
  findings = [];
  selected = null;

  state = { stamp: -1 };
  #steps = Promise.resolve();
  #frame = 0;

  constructor(address, about, onChange) {
    Object.assign(this, { address, onChange, tab: sessionStorage.tab ??= String(Math.random()) });
    this.scan = new Scan(about.scan, `${address}/plane?`, () => this.draw());
    this.cursor = this.scan.size.map((count) => count >> 1);
    this.panes = ["Axial", "Coronal", "Sagittal"].map((title) =>
      Object.assign(new Pane(title.toLowerCase(), title.toLowerCase(), this.scan, this), { title })
    );
    if (about.prior) {
      const scan = new Scan(about.prior, `${address}/plane?of=prior&`, () => this.draw());
      const title = about.days ? `Prior, ${about.days} days before` : "Prior";
      this.prior = Object.assign(new Pane("prior", "axial", scan, this), {
        title,
        cursor: scan.inside(scan.size.map((n) => n / 2)),
      });
      this.panes.push(this.prior);
    }
    [this.active] = this.panes;
    this.#poll();
  }

  get finding() {
    return this.findings.find((each) => each.number === this.selected);
  }

  draw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      if (this.prior) this.#alignPrior();
      for (const pane of this.panes) pane.draw();
    });
  }

  moveTo(voxel, priorVoxel) {
    this.cursor.splice(0, 3, ...this.scan.inside(voxel));
    if (this.prior) this.#placePrior(priorVoxel);
    this.draw();
  }

  scroll(pane, count) {
    pane.direction = this.panes[2 - pane.axis].direction = Math.sign(count);
    this.moveTo(this.cursor.with(pane.axis, this.cursor[pane.axis] + count));
  }

  /** With `goesThere`, each pane shows it close up. */
  select(number, goesThere = true) {
    this.selected = number;
    const { finding } = this;
    if (finding && goesThere) {
      this.moveTo(finding.centre, finding.growth?.centre);
      for (const pane of this.panes.slice(0, 3)) {
        const side = Math.min(pane.canvas.clientWidth, pane.canvas.clientHeight);
        pane.centre = [...finding.centre];
        pane.zoom *= side / Math.max(SMALLEST_FIELD_MM, 2 * finding.longest_3d_mm) / pane.scale;
      }
    }
    this.#show();
  }

  /** To the next that `suits`, round the list's end. */
  step(direction, suits = () => true) {
    const list = direction > 0 ? this.findings : this.findings.toReversed();
    const at = list.indexOf(this.finding) + 1;
    const next = [...list.slice(at), ...list.slice(0, at)].find(suits);
    if (next) this.select(next.number);
  }

  /** Steps go one after the other. `describe` is called at a step's turn, so that a quick second key finds its finding. */
  act(describe, then = () => {}) {
    this.#steps = this.#steps.then(async () => {
      const action = describe();
      if (!action) return;
      const key = `${action.kind} ${action.at?.map((at) => Math.round(at / 4))}`;
      const insists = this.refused?.key === key && this.refused.revision === this.state.revision;
      this.working = action.kind;
      this.onChange();
      try {
        const answer = await ask(`${this.address}/act`, {
          ...action,
          insists,
          tab: this.tab,
          revision: this.state.revision,
        });
        this.refused = null;
        byId("toast").hidden = true;
        this.#take(answer);
        then(answer.number);
      } catch (error) {
        toast(error.message);
        this.refused = error.mayInsist && { key, revision: this.state.revision };
        await this.#refresh().catch(() => {});
      }
      this.working = this.path = null;
      this.#show();
    });
  }

  async #poll() {
    await this.#refresh().catch((error) => toast(error.message));
    setTimeout(() => this.#poll(), this.state.busy?.length ? POLL_MS.busy : POLL_MS.idle);
  }

  async #refresh() {
    const before = this.state;
    const state = await ask(`${this.address}/state?stamp=${before.stamp}`);
    if (!state || this.state !== before) return; // a step's own answer has come meanwhile
    if (state.revision > before.revision && !this.working) toast("Another tab has changed this scan.");
    this.#take(state);
  }

  #take(state) {
    Object.assign(this, { state, findings: state.findings });
    if (!this.finding) this.selected = null;
    if (this.prior) this.#placePrior();
    this.#show();
  }

  #show() {
    showFindings(this);
    this.onChange();
    this.draw();
  }

  /** One question at a time, and then another if the cursor has moved on. */
  async #placePrior(known) {
    const at = String(this.cursor);
    if (known) [this.placed, this.prior.cursor] = [at, this.prior.scan.inside(known)];
    if (this.isPlacing || this.placed === at) return;
    this.isPlacing = true;
    const voxel = await ask(`${this.address}/place?at=${at}`).catch(() => null);
    this.isPlacing = false;
    if (!voxel || this.placed === String(this.cursor)) return;
    [this.placed, this.prior.cursor] = [at, this.prior.scan.inside(voxel)];
    this.draw();
    this.#placePrior();
  }

  #alignPrior() {
    const { prior, panes: [axial] } = this;
    prior.zoom *= axial.scale / prior.scale;
    prior.centre = prior.cursor.map((at, axis) =>
      at + (axial.centre[axis] - this.cursor[axis]) * this.scan.spacing[axis] / prior.scan.spacing[axis]
    );
  }
}
