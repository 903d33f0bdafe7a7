// This module is a small virtual DOM: `h` describes elements, and `patch` changes the document to match. An element
// that is still wanted is never created again, so focus, scroll position and typed text survive an update. A child
// that is a string only ever becomes a text node, so users' text cannot become markup.

/**
 * @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Props
 * @typedef {{tag: string, props: Props, children: Child[]}} VirtualElement
 * @typedef {VirtualElement | string | number | boolean | null | undefined | Children} Child
 * @typedef {Child[]} Children
 */

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
// Control characters and direction overrides could make one name or diff read as another, so they are replaced.
const DECEPTIVE_CHARACTERS = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069]/g;

/**
 * This map remembers the key and the props that each node was last drawn with.
 * @type {WeakMap<Node, {key: string, props: Props}>}
 */
const drawn = new WeakMap();

/**
 * Describes an element. The children `null`, `undefined`, `true`, `false` and `""` draw nothing, so a child can be
 * written as `condition && h(…)`.
 * @param {string} selector The selector is a tag and its classes, as in `p.muted`.
 * @param {Props} [props] The props are attributes, `on…` handlers, and the `key` that identifies a list item.
 * @param {...Child} children
 * @returns {VirtualElement}
 */
export function h(selector, props = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  if (props.class) classes.push(String(props.class));
  return { tag, props: { ...props, class: classes.join(" ") || null }, children };
}

/**
 * Changes the children of `parent` to match `content`, and reuses every node whose key is unchanged.
 * @param {Element} parent
 * @param {Child} content
 * @returns {void}
 */
export function patch(parent, content) {
  const reusable = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.key, node]));
  const wanted = [];
  for (const { key, shape } of flatten(content, "", [])) {
    const node = reusable.get(key) ?? create(shape, parent);
    reusable.delete(key);
    wanted.push({ key, shape, node });
  }

  const kept = new Set(wanted.map(({ node }) => node));
  for (const node of [...parent.childNodes]) {
    if (!kept.has(node)) node.remove();
  }

  let cursor = parent.firstChild;
  for (const { key, shape, node } of wanted) {
    update(node, key, shape);
    // An element loses the focus when it is moved, so the focused element stays and the others move around it.
    if (node === cursor || node.contains(document.activeElement)) {
      cursor = node.nextSibling;
    } else {
      parent.insertBefore(node, cursor);
    }
  }
}

/**
 * Appends the elements and texts in `child` to `output`, each with a key. A child with no `key` prop is identified by
 * its position. Children that draw nothing keep their positions, so showing one does not change its siblings' keys.
 * @param {Child} child
 * @param {string} path
 * @param {{key: string, shape: VirtualElement | string}[]} output
 */
function flatten(child, path, output) {
  if (Array.isArray(child)) {
    for (const [index, item] of child.entries()) {
      const key = isElement(item) ? item.props.key : undefined;
      const itemPath = key === undefined ? `${path}/${index}` : `${path}:${key}`;
      flatten(item, itemPath, output);
    }
  } else if (isElement(child)) {
    output.push({ key: `${path}<${child.tag}`, shape: child });
  } else if (typeof child === "number" || (typeof child === "string" && child !== "")) {
    output.push({ key: path, shape: String(child).replace(DECEPTIVE_CHARACTERS, "\ufffd") });
  }
  return output;
}

/**
 * @param {Child} child
 * @returns {child is VirtualElement}
 */
function isElement(child) {
  return typeof child === "object" && child !== null && !Array.isArray(child);
}

/**
 * Creates an empty node, which `update` then fills.
 * @param {VirtualElement | string} shape
 * @param {Element} parent
 * @returns {ChildNode}
 */
function create(shape, parent) {
  if (typeof shape === "string") return document.createTextNode("");
  const isSvg = shape.tag === "svg" || parent.namespaceURI === SVG_NAMESPACE;
  return isSvg ? document.createElementNS(SVG_NAMESPACE, shape.tag) : document.createElement(shape.tag);
}

/**
 * Updates a node's text, or its children and the props that differ from the last time it was drawn.
 * @param {ChildNode} node
 * @param {string} key
 * @param {VirtualElement | string} shape
 */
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
    if (name !== "key" && before[name] !== shape.props[name]) setProp(element, name, shape.props[name]);
  }
}

/**
 * Sets one prop on an element: an event handler, a form control's value or an attribute.
 * @param {Element} element
 * @param {string} name
 * @param {Props[string]} value
 */
function setProp(element, name, value) {
  if (name.startsWith("on")) {
    Reflect.set(element, name, value ?? null);
  } else if (name === "value" && isFormControl(element)) {
    if (element.value !== value) element.value = String(value ?? "");
  } else if (name.startsWith("aria-") && typeof value === "boolean") {
    element.setAttribute(name, String(value));
  } else if (value === false || value === null || value === undefined) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : String(value));
  }
}

/**
 * @param {Element} element
 * @returns {element is HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement}
 */
function isFormControl(element) {
  return element.matches("input, select, textarea");
}

/**
 * Returns an element that index.html declares, and that therefore always exists.
 * @param {string} id
 * @returns {HTMLElement}
 */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}
