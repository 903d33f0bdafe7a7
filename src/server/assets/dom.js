// Describes elements, and changes the document to match. An element that stays is never made again, so focus, scroll
// and typed text outlive an update. Strings only ever become text nodes.

/**
 * @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Props
 * @typedef {{tag: string, props: Props, children: Child[]}} Shape
 * @typedef {Shape | string | number | boolean | null | undefined | Children} Child
 * @typedef {Child[]} Children
 */

const SVG = "http://www.w3.org/2000/svg";
// Control characters and direction overrides could make one name or diff read as another.
const DECEPTIVE = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069]/g;

/** @type {WeakMap<Node, {key: string, props: Props}>} */
const drawn = new WeakMap();

/**
 * @param {string} selector A tag and its classes, as in `p.muted`.
 * @param {Props} [props] Attributes, `on…` handlers, and the `key` that identifies an item of a list.
 * @param {...Child} children
 * @returns {Shape}
 */
export function h(selector, props = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  if (props.class) classes.push(String(props.class));
  return { tag, props: { ...props, class: classes.join(" ") || null }, children };
}

/** @param {Element} parent @param {Child} content */
export function patch(parent, content) {
  const old = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.key, node]));
  const wanted = flatten(content, "", []).map(({ key, shape }) => {
    const node = old.get(key) ?? create(shape, parent);
    old.delete(key);
    return { key, shape, node };
  });
  const kept = new Set(wanted.map(({ node }) => node));
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();

  let cursor = parent.firstChild;
  for (const { key, shape, node } of wanted) {
    update(node, key, shape);
    // Moving an element would take its focus, so the others move around it.
    if (node === cursor || node.contains(document.activeElement)) cursor = node.nextSibling;
    else parent.insertBefore(node, cursor);
  }
}

/**
 * A child with no key is known by its position, in which the absent ones count too.
 * @param {Child} child @param {string} path @param {{key: string, shape: Shape | string}[]} all
 */
function flatten(child, path, all) {
  if (Array.isArray(child)) {
    child.forEach((one, index) => {
      const key = one && typeof one === "object" && "props" in one ? one.props.key : undefined;
      flatten(one, key === undefined ? `${path}/${index}` : `${path}:${key}`, all);
    });
  } else if (child && typeof child === "object") {
    all.push({ key: `${path}<${child.tag}`, shape: child });
  } else if (typeof child === "number" || (typeof child === "string" && child)) {
    all.push({ key: path, shape: String(child).replace(DECEPTIVE, "\ufffd") });
  }
  return all;
}

/** @param {Shape | string} shape @param {Element} parent @returns {ChildNode} */
function create(shape, parent) {
  if (typeof shape === "string") return document.createTextNode("");
  const isSvg = shape.tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, shape.tag) : document.createElement(shape.tag);
}

/** @param {ChildNode} node @param {string} key @param {Shape | string} shape */
function update(node, key, shape) {
  const before = drawn.get(node)?.props ?? {};
  drawn.set(node, { key, props: typeof shape === "string" ? {} : shape.props });
  if (typeof shape === "string") {
    if (node.nodeValue !== shape) node.nodeValue = shape;
    return;
  }
  const element = /** @type {Element} */ (node);
  patch(element, shape.children);
  for (const name in { ...before, ...shape.props }) {
    if (name !== "key" && before[name] !== shape.props[name]) assign(element, name, shape.props[name]);
  }
}

/** @param {Element} element @param {string} name @param {Props[string]} value */
function assign(element, name, value) {
  if (name.startsWith("on")) {
    Reflect.set(element, name, value ?? null);
  } else if (name === "value" && (element instanceof HTMLInputElement || element instanceof HTMLSelectElement)) {
    if (element.value !== value) element.value = String(value ?? "");
  } else if (name.startsWith("aria-") && typeof value === "boolean") {
    element.setAttribute(name, String(value));
  } else if (value === false || value === null || value === undefined) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : String(value));
  }
}

/** One of the elements that index.html has. @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}
