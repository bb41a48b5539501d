"""Run a command, and print its seconds, its peak memory in GB and its CPU seconds.

A child's peak memory starts at its parent's size, so this script imports almost nothing.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    start_time = time.perf_counter()
    status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - start_time
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(seconds, usage.ru_maxrss / 1e6, usage.ru_utime + usage.ru_stime)
    sys.exit(status)
