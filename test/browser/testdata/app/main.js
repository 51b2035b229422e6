/* global document */
import { word } from "./word.js";

const show = (text) => (document.querySelector("h1").textContent = text);
show(word);
import.meta.hot.accept("./word.js", (changed) => show(changed.word));
