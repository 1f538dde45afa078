import { figureFrame } from "./figures.js";

function render(context) {
  figureFrame(context, "struct-info");
}

export default { render };
