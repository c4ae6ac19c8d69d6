"""Draws docs/performance.svg from the first table of docs/performance.md."""

import re
from html import escape
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
ROW = re.compile(r"^\| (.+?) \| ([\d,]+) \| ([\d,]+) \| ([\d.]+)x \|", re.MULTILINE)
WIDTH, LEFT, LONGEST, TOP, STEP = 720, 250, 420, 50, 26
OURS, THEIRS = "#1769aa", "#9aa3ab"


def text(x, y, words, anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def bar(x, y, length, colour):
    return f'<rect x="{x}" y="{y}" width="{length:.0f}" height="10" fill="{colour}"/>'


def draw(page):
    table = next(block for block in page.split("\n\n") if ROW.search(block))
    rows = ROW.findall(table.replace("`", ""))
    rates = [[int(cell.replace(",", "")) for cell in row[1:3]] for row in rows]
    scale = LONGEST / max(map(max, rates))
    height = TOP + STEP * len(rows) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT - 10, 26, "Events a second", "end"),
        bar(LEFT, 17, 24, OURS) + text(LEFT + 30, 26, "cdc_engine"),
        bar(LEFT + 120, 17, 24, THEIRS) + text(LEFT + 150, 26, "Debezium"),
    ]
    for number, ((label, *_, ratio), (ours, theirs)) in enumerate(zip(rows, rates, strict=True)):
        y = TOP + STEP * number
        parts += [
            text(LEFT - 10, y + 14, label, "end"),
            bar(LEFT, y, ours * scale, OURS) + bar(LEFT, y + 10, theirs * scale, THEIRS),
            text(LEFT + max(ours, theirs) * scale + 6, y + 11, f"{ratio}x"),
        ]
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    PAGE.with_suffix(".svg").write_text(draw(PAGE.read_text()))
