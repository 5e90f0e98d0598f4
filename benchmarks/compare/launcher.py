"""Run a command, and print its seconds and its peak memory in MB.

On Linux a child inherits its parent's peak RSS, so the large benchmark process cannot measure this itself.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - start
    bytes_in_a_unit = 1 if sys.platform == "darwin" else 1024
    print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * bytes_in_a_unit / 1e6)
    sys.exit(status)
