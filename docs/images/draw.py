"""Redraw the pictures of the manual: python docs/images/draw.py [MADELON.parquet]"""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

DOCS = Path(__file__).parent.parent
CODE_AND_PICTURE = re.compile(r"```pycon\n([^`]*)```\n\n!\[.*\]\((.*)\)")


def shrink(path):
    Image.open(path).convert("RGB").quantize(256).save(path, optimize=True)


names = {}
pages = "".join((DOCS / page).read_text("utf-8") for page in ("plotting.md", "explaining.md"))
for code, picture in CODE_AND_PICTURE.findall(pages):
    exec(doctest.script_from_examples(code), names)
    plt.savefig(DOCS / picture)
    shrink(DOCS / picture)

if len(sys.argv) > 1:
    example, picture = DOCS.parent / "examples/five_curves.py", DOCS / "images/madelon.png"
    subprocess.run([sys.executable, example, sys.argv[1], "--output", picture], check=True)
    shrink(picture)
