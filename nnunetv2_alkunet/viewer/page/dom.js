// Building the page's elements. Strings only ever become text.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

export const badge = (text) => element("span", { className: `badge ${text}` }, text);

let fading;

export function toast(text) {
  Object.assign(byId("toast"), { textContent: text, hidden: false });
  clearTimeout(fading);
  fading = setTimeout(() => (byId("toast").hidden = true), 6000);
}
