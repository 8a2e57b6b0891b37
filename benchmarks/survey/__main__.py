"""Print one area's table: python -m benchmarks.survey AREA [WORD...]

AREA is a module of this folder that has ROWS. Given words, only the rows that hold one are timed.
"""

import sys
from importlib import import_module

from .table import print_table

if __name__ == "__main__":
    area, *words = sys.argv[1:] or sys.exit(__doc__)
    rows = import_module(f"{__package__}.{area}").ROWS
    print_table([row for row in rows if not words or any(word in row.name for word in words)])
