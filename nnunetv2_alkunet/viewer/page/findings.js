// The list of findings.

import { badge, byId, element } from "./dom.js";

const whole = (value) => Math.round(value).toLocaleString("en");
const signed = (value) => `${Math.round(value) > 0 ? "+" : ""}${whole(value) === "-0" ? 0 : whole(value)}`;
const line = (className, ...parts) => element("p", { className }, parts.filter(Boolean).join(" · "));

/** Accept or reject the selected finding, and go to the next that is still open. */
export function judge(reading, kind) {
  reading.act(
    () => (reading.finding ? { kind, number: reading.selected } : reading.step(1, (each) => !each.review)),
    () => reading.step(1, (each) => !each.review),
  );
}

export function showFindings(reading) {
  const { findings, state } = reading;
  const open = findings.filter((each) => !each.review).length;
  byId("count").textContent = findings.length
    ? `· ${open ? `${open} of ${findings.length} to review` : "all reviewed"}`
    : "";
  Object.assign(byId("busy"), { hidden: !state.busy.length, textContent: `${state.busy[0]}…` });
  byId("notices").replaceChildren(...state.notices.map((text) => element("p", {}, text)));
  byId("findings").replaceChildren(...findings.map((finding) => entry(reading, finding)));
  byId("findings").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  const found = state.isSearched ? "The detector found no nodule, but it can miss some. " : "";
  byId("empty").textContent = `${found}To outline one, choose Outline and click on it.`;
  byId("empty").hidden = Boolean(findings.length || state.busy.length);
  byId("weaker-label").hidden = !state.weakerConfidences.length;
  Object.assign(byId("weaker"), { max: state.weakerConfidences.length, value: state.weaker });
  const least = state.weakerConfidences[state.weaker - 1];
  byId("weaker-text").textContent = least === undefined ? "· none shown" : `· down to ${least.toPrecision(1)}`;
}

function entry(reading, finding) {
  const isSelected = finding.number === reading.selected;
  const confidence = finding.confidence !== null && `confidence ${finding.confidence.toFixed(2)}`;
  const status = finding.review || (finding.isWeak ? "weak" : "");
  return element(
    "li",
    { className: finding.review, ariaCurrent: String(isSelected), onclick: () => reading.select(finding.number) },
    element("img", { src: finding.picture, alt: "" }),
    element(
      "div",
      {},
      element("h3", {}, `Nodule ${finding.number}`, status && badge(status)),
      line("size", `${finding.plane_mean_mm.toFixed(1)} mm`, `${whole(finding.volume_mm3)} mm³`, finding.type),
      line("detail", finding.side, confidence),
      finding.growth && growthLine(finding.growth),
      finding.cautions.length > 0 && !isSelected && line("caution", "Look closely"),
    ),
    isSelected && details(reading, finding),
  );
}

function growthLine(growth) {
  const [change, low, high] = ["", "low_", "high_"].map((end) => growth[`change_${end}percent`]);
  const figures = change !== null && `${signed(change)}% (${signed(low)} to ${signed(high)})`;
  return line(`growth ${growth.verdict}`, growth.verdict, figures);
}

function details(reading, finding) {
  const { growth } = finding;
  const button = (title, kind) =>
    element("button", { onclick: (event) => (event.stopPropagation(), judge(reading, kind)) }, title);
  return element(
    "div",
    { className: "more" },
    line(
      "detail",
      `${finding.plane_long_mm.toFixed(1)} × ${finding.plane_short_mm.toFixed(1)} mm ${finding.plane}`,
      `${whole(finding.mean_hu)} HU`,
      finding.type === "part-solid" && `solid part ${finding.solid_mean_mm.toFixed(1)} mm`,
      finding.calcified && "calcified",
    ),
    line(
      "detail",
      finding.volume_low_mm3 && `${whole(finding.volume_low_mm3)} to ${whole(finding.volume_high_mm3)} mm³`,
      finding.quality && `quality ${finding.quality.toFixed(2)}`,
      `Lung-RADS ${growth?.lung_rads ?? finding.lung_rads}`,
    ),
    growth?.verdict === "grown" && growth.doubling_days &&
      line("detail", `doubles in ${whole(growth.doubling_days)} days`),
    growth?.note && line("detail", growth.note),
    finding.cautions.length > 0 && line("caution", `Look closely: ${finding.cautions.join("; ")}.`),
    element("div", { className: "verdicts" }, button("Accept (A)", "accept"), button("Reject (R)", "reject")),
  );
}
