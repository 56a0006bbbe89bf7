import sys
from pathlib import Path

# For `cases`, whichever import mode pytest is in, and in child processes too.
sys.path.append(str(Path(__file__).parent))
