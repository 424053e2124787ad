// The mouse on a pane.

import { byId, toast } from "./dom.js";
import { holds } from "./overlays.js";

const WHEEL_STEP = 40; // a touchpad scrolls in many small steps

/** What a press of the left button starts. Each may return what to do as the pointer is dragged, and at the end. */
const TOOLS = {
  move(reading, _pane, voxel) {
    const under = reading.findings.find((each) =>
      each.review !== "rejected" && holds(each.mask, reading.scan.inside(voxel))
    );
    if (under) reading.select(under.number, false);
    reading.moveTo(voxel);
    return { drag: (to) => reading.moveTo(to) };
  },
  window: (reading) => ({
    drag(_to, event) {
      reading.width = Math.max(Math.round(reading.width + 4 * event.movementX), 10);
      reading.level = Math.round(reading.level + 3 * event.movementY);
    },
  }),
  ruler(reading, pane, voxel) {
    reading.ruler = null;
    return {
      drag(to) {
        const mm = Math.hypot(...to.map((at, axis) => (at - voxel[axis]) * pane.scan.spacing[axis]));
        reading.ruler = { pane, ends: [voxel, to], mm };
        pane.canvas.dataset.ruler = mm.toFixed(1);
      },
    };
  },
  click(reading, _pane, at) {
    reading.moveTo(at);
    reading.act(() => ({ kind: "click", at }), (number) => reading.select(number, false));
  },
  include: correct,
  exclude: correct,
  paint,
  erase: paint,
};

function selectedOrSay(reading) {
  if (!reading.finding) toast("Select a nodule first, in the list or with Move.");
  return reading.finding;
}

function correct(reading, _pane, at) {
  const kind = reading.tool;
  reading.act(() => selectedOrSay(reading) && { kind, at, number: reading.selected });
}

function paint(reading, pane, voxel) {
  const [kind, path] = [reading.tool, { pane, voxels: [voxel] }];
  if (kind === "erase" && !selectedOrSay(reading)) return;
  reading.path = path;
  return {
    drag(to) {
      reading.path = path;
      path.voxels.push(to);
    },
    end: () =>
      reading.act(
        () => ({ kind, path: path.voxels, axis: pane.axis, radius: reading.brush, number: reading.selected }),
        (number) => reading.select(number, false),
      ),
  };
}

function start(reading, pane, event) {
  const leader = pane === reading.prior ? reading.panes[0] : pane;
  const { offsetX: x, offsetY: y } = event;
  if (event.button === 1 || event.shiftKey) {
    return { drag: (_to, move) => leader.panBy(move.movementX, move.movementY) };
  }
  if (event.button === 2) return { drag: (_to, move) => leader.zoomBy(1.01 ** move.movementY, x, y) };
  const onlyLooks = ["window", "ruler"].includes(reading.tool);
  if (pane === reading.prior && !onlyLooks) return;
  // An edit must land on the slice that is seen, and a slab shows no one slice.
  if (!onlyLooks && reading.tool !== "move" && reading.slab) return toast("Switch MIP off to edit.");
  if (pane.shown === pane.index) return TOOLS[reading.tool](reading, pane, pane.toVoxel(x, y));
}

function probe(pane, voxel) {
  const inside = pane.scan.inside(voxel);
  const hu = inside.every((at, axis) => at === Math.round(voxel[axis])) ? pane.huAt(inside) : undefined;
  const place = pane.scan.pointOf(inside).map((mm) => mm.toFixed(1)).join(", ");
  byId("probe").textContent = hu === undefined ? "" : `${hu} HU at ${place} mm LPS`;
}

export function listen(reading, pane) {
  const { canvas } = pane;
  let [gesture, turned] = [undefined, 0];
  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.onpointerdown = (event) => {
    event.preventDefault();
    canvas.setPointerCapture(event.pointerId);
    gesture = start(reading, pane, event);
    reading.draw();
  };
  canvas.onpointermove = (event) => {
    const voxel = pane.toVoxel(event.offsetX, event.offsetY);
    Object.assign(reading, { active: pane, pointer: { pane, voxel } });
    gesture?.drag(voxel, event);
    probe(pane, voxel);
    if (gesture || ["paint", "erase"].includes(reading.tool)) reading.draw();
  };
  canvas.onpointerup = canvas.onpointercancel = () => {
    gesture?.end?.();
    gesture = undefined;
  };
  canvas.onpointerleave = () => {
    reading.pointer = null;
    byId("probe").textContent = "";
    reading.draw();
  };
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    turned += event.deltaMode ? Math.sign(event.deltaY) * WHEEL_STEP : event.deltaY;
    if (event.ctrlKey || event.metaKey) {
      (pane === reading.prior ? reading.panes[0] : pane).zoomBy(1.002 ** -turned, event.offsetX, event.offsetY);
      reading.draw();
    } else if (Math.abs(turned) < WHEEL_STEP || gesture) {
      return;
    } else {
      reading.scroll(pane, -Math.sign(turned));
      byId("probe").textContent = "";
    }
    turned = 0;
  }, { passive: false });
}
