import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent))  # as it is for the scripts that mpiexec runs

collect_ignore = ["mishaps.py"]  # importing it, to look for doctests, would run it
