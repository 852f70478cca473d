// Shows an image over the whole window, at any size.

const [dialog, pane, large] = ["zoom", "pane", "large"].map((id) => document.getElementById(id));
const STEP = 1.5;
const [LEAST, FIRST, MOST] = [1, 2, 12]; // Times the size that just fits the window.

let scale, aspect, grip;

function resize(wanted, x, y) {
  x ??= (pane.scrollLeft + pane.clientWidth / 2) / pane.scrollWidth;
  y ??= (pane.scrollTop + pane.clientHeight / 2) / pane.scrollHeight;
  scale = Math.min(MOST, Math.max(LEAST, wanted));
  large.width = scale * Math.min(pane.clientWidth, pane.clientHeight * aspect);
  large.height = large.width / aspect;
  pane.scrollTo(x * pane.scrollWidth - pane.clientWidth / 2, y * pane.scrollHeight - pane.clientHeight / 2);
}

// Where a click fell, as shares of the image's sides. The image need not fill its box.
function locate(image, click) {
  if (click.target !== image) return [0.5, 0.5]; // By a key, or by the label in its corner.
  const box = image.getBoundingClientRect();
  const width = Math.min(box.width, box.height * aspect);
  const [x, y] = [click.clientX - box.x - box.width / 2, click.clientY - box.y - box.height / 2];
  return [0.5 + x / width, 0.5 + (y * aspect) / width];
}

export function zoom(image, click) {
  aspect = image.naturalWidth / image.naturalHeight;
  const point = locate(image, click);
  large.src = image.src;
  const full = Object.assign(new Image(), { src: `${image.src}?full=true` });
  full.onload = () => large.src === image.src && (large.src = full.src);
  dialog.showModal();
  resize(FIRST, ...point);
  history.pushState("zoom", "");
}

export const isZoomed = () => dialog.open;

document.getElementById("larger").addEventListener("click", () => resize(scale * STEP));
document.getElementById("smaller").addEventListener("click", () => resize(scale / STEP));

// A finger scrolls the pane by itself.
large.addEventListener("pointerdown", (event) => {
  if (event.pointerType === "touch") return;
  grip = [pane.scrollLeft + event.clientX, pane.scrollTop + event.clientY];
  large.setPointerCapture(event.pointerId);
});
large.addEventListener("pointermove", (event) => grip && pane.scrollTo(grip[0] - event.clientX, grip[1] - event.clientY));
large.addEventListener("lostpointercapture", () => (grip = null));

// The zoom has an entry in the history while it is open, so that Back closes it.
addEventListener("popstate", () => dialog.close());
dialog.addEventListener("close", () => history.state === "zoom" && history.back());
