// One view of a scan on a canvas, as radiologists lay it: the patient's left or back on the right, the head on top.

import { drawOverlays } from "./overlays.js";

const AXES = { axial: [0, 1, 2], coronal: [0, 2, 1], sagittal: [1, 2, 0] }; // right, down or up, and across

export class Pane {
  #picture = document.createElement("canvas");
  #painted = {};

  /** `view` is what all panes share. This one's `cursor` and `centre` are voxels of its own scan. */
  constructor(id, plane, scan, view) {
    Object.assign(this, { id, scan, view, zoom: 1, direction: 0, cursor: view.cursor });
    [this.u, this.v, this.axis] = AXES[plane];
    this.down = plane === "axial" ? 1 : -1;
    this.canvas = Object.assign(document.createElement("canvas"), { id });
    this.canvas.style.gridArea = id;
    this.canvas.setAttribute("aria-label", `The ${id} view`);
    this.reset();
  }

  reset() {
    this.zoom = 1;
    this.centre = this.scan.size.map((count) => (count - 1) / 2);
  }

  get index() {
    return this.cursor[this.axis];
  }

  /** Pixels a millimetre. */
  get scale() {
    const [width, height] = [this.u, this.v].map((axis) => this.scan.size[axis] * this.scan.spacing[axis]);
    return this.zoom * Math.min(this.canvas.clientWidth / width, this.canvas.clientHeight / height);
  }

  /** Pixels a voxel, to the right and down. */
  get steps() {
    return [this.scan.spacing[this.u], this.down * this.scan.spacing[this.v]].map((mm) => mm * this.scale);
  }

  toScreen(voxel) {
    const [right, down] = this.steps;
    return [
      this.canvas.clientWidth / 2 + (voxel[this.u] - this.centre[this.u]) * right,
      this.canvas.clientHeight / 2 + (voxel[this.v] - this.centre[this.v]) * down,
    ];
  }

  toVoxel(x, y) {
    const [right, down] = this.steps;
    const voxel = [...this.cursor];
    voxel[this.u] = this.centre[this.u] + (x - this.canvas.clientWidth / 2) / right;
    voxel[this.v] = this.centre[this.v] + (y - this.canvas.clientHeight / 2) / down;
    return voxel;
  }

  panBy(x, y) {
    const [right, down] = this.steps;
    this.centre[this.u] -= x / right;
    this.centre[this.v] -= y / down;
  }

  /** What lies under the pixel stays there. */
  zoomBy(factor, x, y) {
    const held = this.toVoxel(x, y);
    this.zoom = Math.min(Math.max(this.zoom * factor, 0.5), 60);
    const [movedX, movedY] = this.toScreen(held);
    this.panBy(x - movedX, y - movedY);
  }

  /** Of the plane that is shown. */
  huAt(voxel) {
    return this.#painted.plane?.[voxel[this.v] * this.scan.size[this.u] + voxel[this.u]];
  }

  draw() {
    const { canvas, scan, view } = this;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) =>
      Math.round(side * devicePixelRatio)
    );
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d", { alpha: false });
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, width, height);
    const plane = scan.plane(this.axis, this.index, view.slab, this.direction);
    this.failure = plane instanceof Error && plane.message;
    const passed = scan.nearest(this.axis, this.index, view.slab, this.#painted.index ?? this.index);
    const ready = plane instanceof Int16Array ? [plane, this.index] : passed;
    if (ready) this.#paint(...ready);
    // Until the next plane is here, the last stays, with its own outlines and number.
    this.shown = this.failure ? undefined : this.#painted.index;
    if (this.shown !== undefined) {
      const [right, down] = this.steps;
      context.save();
      context.transform(right, 0, 0, down, ...this.toScreen([-0.5, -0.5, -0.5]));
      context.drawImage(this.#picture, 0, 0);
      context.restore();
    }
    canvas.dataset.shown = this.shown ?? "";
    drawOverlays(context, this);
  }

  #paint(plane, index) {
    const { level, width } = this.view;
    if (this.#painted.plane === plane && this.#painted.level === level && this.#painted.width === width) return;
    const [columns, rows] = [this.u, this.v].map((axis) => this.scan.size[axis]);
    const image = this.#painted.image ?? new ImageData(columns, rows);
    if (!this.#painted.image) Object.assign(this.#picture, { width: columns, height: rows });
    const [pixels, low, gain] = [new Uint32Array(image.data.buffer), level - width / 2, 255 / width];
    for (let at = 0; at < plane.length; at++) {
      pixels[at] = 0xff000000 | (Math.min(Math.max((plane[at] - low) * gain, 0), 255) | 0) * 0x010101;
    }
    this.#picture.getContext("2d").putImageData(image, 0, 0);
    this.#painted = { plane, index, level, width, image };
  }
}
