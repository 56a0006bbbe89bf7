"""One rank of `weft bench`, which times the same work from C++.

Usage: native.py TRANSPORT one_way_us|all_reduce_us
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import tensorweft as tw
from tools.bench.sides import timing

if __name__ == "__main__":
    transport, field = sys.argv[1:]
    program = Path(tw.__file__).with_name("weft")
    output = subprocess.check_output([str(program), "bench", "--transport", transport, "--json"])
    if os.environ["RANK"] == "0":
        for size in json.loads(output)["transports"][0]["sizes"]:
            timing.report(timing.size_name(size["bytes"]), size[field] / 1e6)
