// The scripts add to a page that reads well without them. They are joined into one, with this file first.
"use strict";

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// From zlib in base64.
function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}
