// What a key is, whatever the keyboard's layout.

export const ARROWS = { ArrowLeft: "yes", ArrowRight: "no", ArrowDown: "cannot tell" };

// AltGr, which types a letter, comes as Ctrl and Alt.
export const isCommand = (event) => (event.ctrlKey && !event.altKey) || event.metaKey;

export const isText = (event) => /^(\S|Dead|Process)$/u.test(event.key);

// Latin layouts move the Z about. The others have none, and use the place of the American one.
export function isUndo(event) {
  const isLatin = /^[\p{ASCII}\p{Script=Latin}]$/u.test(event.key);
  const isZ = isLatin ? event.key.toLowerCase() === "z" : event.code === "KeyZ";
  return isZ && isCommand(event) && !event.shiftKey;
}
