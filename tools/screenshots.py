"""Write docs/images/{module,mesh,diff}.png from the tour in JupyterLab: `python tools/screenshots.py`."""

import argparse
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from views.lab import THEMES, TOUR, jupyterlab  # noqa: E402


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--theme", choices=THEMES, default="light")
    parser.add_argument("--width", type=int, default=1200, help="of the browser window, in pixels")
    parser.add_argument("--output", type=Path, default=ROOT / "docs" / "images")
    options = parser.parse_args()
    with jupyterlab() as lab, lab.open(TOUR, width=options.width) as notebook:
        notebook.run_all()
        notebook.set_theme(options.theme)
        for kind in ("mesh", "diff", "module"):
            view = notebook.page.get_by_test_id(f"{kind}-view").first
            view.evaluate("view => view.scrollIntoView({block: 'center'})")
            if kind == "module":
                view.locator(".wb-definition").get_by_text("hidden", exact=True).hover()
            view.screenshot(path=options.output / f"{kind}.png")


if __name__ == "__main__":
    main()
