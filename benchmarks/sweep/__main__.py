import sys

from benchmarks.sweep import main

sys.exit(main(*sys.argv[1:]))
