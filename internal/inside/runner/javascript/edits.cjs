// Changes to source text that move no line, with a way back to the columns as they were.
"use strict";

const LINE_END = /\r\n|[\n\r\u2028\u2029]/g;

function blank(text) {
  return text.replace(/[^\n\r\u2028\u2029]/g, " ");
}

class Edits {
  #source;
  #opening = [];
  #closing = [];
  #replacing = [];

  constructor(source) {
    this.#source = source;
  }

  /** Puts text in the place of some that is at least as long, and pads it. */
  replace(start, end, text) {
    this.#replacing.push({ start, end, text: text + blank(this.#source.slice(start + text.length, end)) });
  }

  /** Puts text around a node. Outer nodes must be wrapped first. */
  wrap({ start, end }, before, after) {
    this.#opening.push({ start, end: start, text: before });
    this.#closing.push({ start: end, end, text: after });
  }

  /**
   * Returns the text; moved(offset), where the source's character at an offset now is;
   * and column(line, column), where one of the text's was. Lines and columns count from 1.
   */
  apply() {
    const edits = [...this.#closing.reverse(), ...this.#opening, ...this.#replacing].sort((a, b) => a.start - b.start);
    const insertions = [];
    let [text, at] = ["", 0];
    for (const edit of edits) {
      text += this.#source.slice(at, edit.start);
      if (edit.start === edit.end) insertions.push({ from: edit.start, to: text.length, size: edit.text.length });
      text += edit.text;
      at = edit.end;
    }
    text += this.#source.slice(at);

    const moved = (offset) => insertions.reduce((sum, { from, size }) => sum + (from <= offset ? size : 0), offset);
    const column = (line, number) => {
      const end = [...text.matchAll(LINE_END)][line - 2];
      const start = end ? end.index + end[0].length : 0;
      const before = insertions.filter(({ to }) => start <= to && to < start + number - 1);
      return before.reduce((left, { to, size }) => left - Math.min(size, start + number - 1 - to), number);
    };
    return { text, moved, column };
  }
}

module.exports = { blank, Edits, LINE_END };
