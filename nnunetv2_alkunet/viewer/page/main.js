// The page: the worklist, or one scan of it.

import { installCommands } from "./commands.js";
import { badge, byId, element } from "./dom.js";
import { listen } from "./pointer.js";
import { Reading } from "./reading.js";
import { ask } from "./server.js";

function showWorklist(scans) {
  byId("progress").textContent = `${
    scans.filter((scan) => scan.status === "done").length
  } of ${scans.length} scans done`;
  byId("worklist").querySelector("tbody").append(...scans.map((scan, index) => {
    const cells = [
      element("a", { href: `?scan=${index}`, title: scan.name }, scan.title),
      badge(scan.status),
      scan.nodules,
    ];
    return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
  }));
  byId("worklist").hidden = false;
}

async function showScan(scans, index) {
  byId("title").textContent = scans[index]?.title ?? "";
  byId("back").hidden = scans.length === 1;
  const onward = [...scans.keys()].find((other) => other > index && scans[other].status !== "done");
  Object.assign(byId("onward"), { hidden: !onward, href: `?scan=${onward}` });
  const address = `scans/${index}`;
  const reading = new Reading(address, await ask(`${address}/about`), () => {
    const { working, state } = reading;
    updateButtons();
    document.body.classList.toggle("working", Boolean(working));
    const unsaved = state.revision ? "Changes kept; not yet in the outputs" : "Not yet saved";
    byId("saving").textContent = working === "save" ? "Saving…" : state.isSaved ? "Saved" : unsaved;
    byId("save").disabled = working === "save";
  });
  const updateButtons = installCommands(reading);
  byId("weaker").onchange = ({ target }) => {
    const count = Number(target.value);
    reading.act(() => ({ kind: "weaker", count }));
  };
  byId("reading").hidden = byId("save").hidden = false;
  for (const pane of reading.panes) {
    byId("panes").append(pane.canvas);
    listen(reading, pane);
    new ResizeObserver(() => reading.draw()).observe(pane.canvas);
  }
  updateButtons();
}

try {
  const [scans, asked] = [await ask("scans"), new URLSearchParams(location.search).get("scan")];
  if (asked === null && scans.length > 1) showWorklist(scans);
  else await showScan(scans, Number(asked));
} catch (error) {
  byId("failure").querySelector("p").textContent = error.message;
  byId("failure").hidden = false;
}
