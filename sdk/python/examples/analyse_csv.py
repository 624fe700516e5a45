"""Uploads a CSV, analyses it in three commands and downloads the result.

Usage: analyse_csv.py SALES.csv TOTALS.csv
"""

import sys
from pathlib import Path

from stockade import Sandbox

TOTAL = """
import collections, csv, sys
totals = collections.Counter()
for region, amount in csv.reader(sys.stdin):
    totals[region] += int(amount)
csv.writer(sys.stdout, lineterminator="\\n").writerows(totals.items())
"""

source, target = map(Path, sys.argv[1:])
with Sandbox.create(task="shell", limits={"memory": "256MiB"}) as box:
    box.files.write("sales.csv", source.read_bytes())
    box.files.write("total.py", TOTAL)
    box.commands.run("tail -n +2 sales.csv >rows.csv")
    box.commands.run("python3 total.py <rows.csv >totals.csv")
    box.commands.run("sort -t, -k2 -nr totals.csv >/output/totals.csv")
    target.write_bytes(box.files.read_bytes("/output/totals.csv"))
