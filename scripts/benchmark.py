"""Measure speed and accuracy beside other libraries."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from scripts.benchmarks.main import main

    main(sys.argv[1:])
