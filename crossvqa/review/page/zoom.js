// Shows an image over the whole window, at any size.

const [dialog, pane, large] = ["zoom", "pane", "large"].map((id) => document.getElementById(id));
const STEP = 1.5;
const [LEAST, FIRST, MOST] = [1, 2, 12]; // Times the size that just fits the window.

let scale, aspect;

function resize(wanted, x, y) {
  x ??= (pane.scrollLeft + pane.clientWidth / 2) / pane.scrollWidth;
  y ??= (pane.scrollTop + pane.clientHeight / 2) / pane.scrollHeight;
  scale = Math.min(MOST, Math.max(LEAST, wanted));
  large.width = scale * Math.min(pane.clientWidth, pane.clientHeight * aspect);
  large.height = large.width / aspect;
  pane.scrollTo(x * pane.scrollWidth - pane.clientWidth / 2, y * pane.scrollHeight - pane.clientHeight / 2);
}

export function zoom(image) {
  aspect = image.naturalWidth / image.naturalHeight;
  large.src = image.src;
  const full = Object.assign(new Image(), { src: `${image.src}?full=true` });
  full.onload = () => large.src === image.src && (large.src = full.src);
  dialog.showModal();
  resize(FIRST, 0.5, 0.5);
}

export const isZoomed = () => dialog.open;

document.getElementById("larger").addEventListener("click", () => resize(scale * STEP));
document.getElementById("smaller").addEventListener("click", () => resize(scale / STEP));
