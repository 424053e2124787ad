// Asking the server.

const PLANES_KEPT = 96;
const AHEAD = 3;
const AT_ONCE = 2; // for each axis

export async function ask(path, body) {
  const options = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("The viewer has stopped. Your changes are kept: start it again, and open its new address.");
  });
  if (response.headers.get("content-type") === "application/octet-stream") return response.arrayBuffer();
  const content = await response.json().catch(() => ({ error: `The viewer failed (${response.status}).` }));
  if (!response.ok) throw Object.assign(new Error(content.error), { mayInsist: content.mayInsist });
  return content;
}

/** A scan's geometry, and its planes as they arrive. Voxels count as [x, y, z], to the left, the back and the head. */
export class Scan {
  #planes = new Map();
  #asked = new Map();

  constructor(about, address, onPlane) {
    Object.assign(this, about, { address, onPlane });
  }

  /** Its HU, if they are here. Else they are fetched, but only a few at a time, so that scrolling leaves no queue. */
  plane(axis, index, slab, direction = 0) {
    for (let step = 0; step <= (direction ? AHEAD : 0); step++) this.#fetch(axis, index + step * direction, slab);
    return this.#planes.get(`${axis} ${index} ${slab}`);
  }

  /** The plane that has come and lies nearest `index`, on the way from `start`. Fast scrolling outruns the fetching. */
  nearest(axis, index, slab, start) {
    for (let at = index; at !== start; at += Math.sign(start - index)) {
      const plane = this.#planes.get(`${axis} ${at} ${slab}`);
      if (plane instanceof Int16Array) return [plane, at];
    }
  }

  async #fetch(axis, index, slab) {
    const key = `${axis} ${index} ${slab}`;
    const waiting = [...this.#asked.values()].filter((each) => each === axis).length;
    if (index < 0 || index >= this.size[axis] || waiting >= AT_ONCE) return;
    if (this.#planes.has(key) || this.#asked.has(key)) return;
    this.#asked.set(key, axis);
    const plane = await ask(`${this.address}axis=${axis}&index=${index}&slab=${slab}`)
      .then((buffer) => new Int16Array(buffer), (error) => error);
    this.#asked.delete(key);
    this.#planes.set(key, plane);
    if (this.#planes.size > PLANES_KEPT) this.#planes.delete(this.#planes.keys().next().value);
    this.onPlane();
  }

  /** LPS millimetres. */
  pointOf(voxel) {
    return this.affine.map((row) => row[3] + voxel.reduce((sum, at, axis) => sum + at * row[axis], 0));
  }

  inside(voxel) {
    return voxel.map((at, axis) => Math.min(Math.max(Math.round(at), 0), this.size[axis] - 1));
  }
}
