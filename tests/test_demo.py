import re

from processes import ROOT, torchrun


def test_the_demo_swaps_grids_and_names_its_kernels():
    report = torchrun(ROOT / "examples" / "demo.py")
    assert report.count("matches numpy") == 2
    assert re.search(r"Pad +npusim +kernel .* 30021", report) and re.search(r"Tile +npusim +kernel .* 1100\d", report)
