// Every command once: its key, its button and its line in the help.

import { byId, element } from "./dom.js";
import { judge } from "./findings.js";

const SLAB_MM = 10;
const MOUSE = [
  ["Wheel", "Scroll through the slices"],
  ["Right drag, Ctrl+wheel", "Zoom"],
  ["Middle drag, Shift+drag", "Pan"],
];

function commandsFor(reading) {
  const set = (values) => ({
    run: () => Object.assign(reading, values),
    isOn: () => Object.entries(values).every(([name, value]) => reading[name] === value),
  });
  const tool = (key, button, name, help) => ({ key, button, help, group: 0, isTool: true, ...set({ tool: name }) });
  const send = (kind) => () => reading.act(() => ({ kind }), (number) => number && reading.select(number, false));
  const scroll = (count) => () => reading.scroll(reading.active, count);
  const resize = (factor) => () => (reading.brush = Math.min(Math.max(reading.brush * factor, 0.4), 15));
  return [
    tool("V", "Move", "move", "Click to move the crosshair, or to select a nodule"),
    tool("O", "Outline", "click", "Click on a nodule to outline it"),
    tool("I", "Add", "include", "Click on a part that the selected outline lacks"),
    tool("X", "Remove", "exclude", "Click on a part that does not belong to the selected outline"),
    tool("B", "Brush", "paint", "Paint into the selected nodule, or start a new one"),
    tool("E", "Eraser", "erase", "Erase from the selected nodule"),
    tool("L", "Ruler", "ruler", "Drag to measure a length"),
    tool("W", "Contrast", "window", "Drag to change the window"),
    { key: "1", button: "Lung", help: "Lung window", group: 1, ...set({ level: -500, width: 1500 }) },
    { key: "2", button: "Soft tissue", help: "Soft-tissue window", group: 1, ...set({ level: 40, width: 400 }) },
    {
      key: "M",
      button: "MIP",
      help: `The brightest in ${SLAB_MM} mm`,
      group: 1,
      run: () => (reading.slab = reading.slab ? 0 : SLAB_MM),
      isOn: () => reading.slab > 0,
    },
    {
      key: "H",
      button: "Outlines",
      help: "Hide or show the outlines",
      group: 1,
      run: () => (reading.showsOutlines = !reading.showsOutlines),
      isOn: () => reading.showsOutlines,
    },
    {
      key: "0",
      button: "Fit",
      help: "Show the whole scan",
      group: 1,
      run: () => reading.panes.forEach((pane) => pane.reset()),
    },
    { key: "Ctrl+Z", button: "Undo", help: "Undo", group: 2, run: send("undo"), isOff: () => !reading.state.canUndo },
    {
      key: "Ctrl+Y",
      also: "Ctrl+Shift+Z",
      button: "Redo",
      help: "Redo",
      group: 2,
      run: send("redo"),
      isOff: () => !reading.state.canRedo,
    },
    { key: "?", button: "Keys", help: "Show these keys", group: 3, run: () => byId("help").showModal() },
    { key: "A", help: "Accept, and go to the next", run: () => judge(reading, "accept") },
    { key: "R", help: "Reject, and go to the next", run: () => judge(reading, "reject") },
    { key: "N", also: "ArrowRight", help: "Next finding (also →)", run: () => reading.step(1) },
    { key: "P", also: "ArrowLeft", help: "Previous finding (also ←)", run: () => reading.step(-1) },
    { key: "Escape", help: "Select none", run: () => reading.select(null) },
    { key: "ArrowUp", shown: "↑ ↓", help: "One slice", run: scroll(1) },
    { key: "ArrowDown", run: scroll(-1) },
    { key: "PageUp", shown: "Page up, down", help: "Ten slices", run: scroll(10) },
    { key: "PageDown", run: scroll(-10) },
    { key: "]", shown: "[ ]", help: "Smaller or larger brush", run: resize(1.25) },
    { key: "[", run: resize(0.8) },
    {
      key: "F",
      help: "Enlarge the view under the pointer",
      run: () => reading.active.canvas.classList.toggle("enlarged"),
    },
    { key: "Ctrl+S", help: "Save", run: byId("save").onclick = send("save") },
  ];
}

function keyOf(event) {
  const key = event.key.length === 1 ? event.key.toUpperCase() : event.key;
  return (event.ctrlKey && !event.altKey) || event.metaKey ? `Ctrl+${event.shiftKey ? "Shift+" : ""}${key}` : key;
}

/** Returns the function that brings the buttons up to date. */
export function installCommands(reading) {
  const commands = commandsFor(reading);
  const groups = [0, 1, 2, 3].map(() => element("div"));
  const update = () => {
    for (const { made, isOn, isOff } of commands.filter((each) => each.made)) {
      Object.assign(made, { ariaPressed: isOn ? String(isOn()) : null, disabled: Boolean(isOff?.()) });
    }
    byId("hint").textContent = commands.find((each) => each.isTool && each.isOn()).help;
  };
  const run = (command) => {
    command.run();
    update();
    reading.draw();
  };
  for (const command of commands.filter((each) => each.button)) {
    command.made = element(
      "button",
      { title: `${command.help} (${command.key})`, onclick: () => run(command) },
      command.button,
    );
    groups[command.group].append(command.made);
  }
  byId("toolbar").append(...groups);
  const lines = [...MOUSE, ...commands.filter((each) => each.help).map((each) => [each.shown ?? each.key, each.help])];
  byId("help").querySelector("dl").append(
    ...lines.flatMap(([key, help]) => [element("dt", {}, key), element("dd", {}, help)]),
  );
  addEventListener("keydown", (event) => {
    const command = commands.find((each) => [each.key, each.also].includes(keyOf(event)));
    const isForSlider = event.target === byId("weaker") && event.key.startsWith("Arrow");
    if (!command || byId("help").open || isForSlider || (event.repeat && "AR".includes(command.key))) return;
    event.preventDefault();
    run(command);
  });
  return update;
}
