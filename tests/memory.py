"""The peak of resident memory, which covers torch's and numba's as well as numpy's."""

from concurrent.futures import ThreadPoolExecutor, wait

import psutil


def peak_growth(work):
    """The result of `work`, and the most bytes that the process grew by meanwhile."""
    process = psutil.Process()
    before = peak = process.memory_info().rss
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        while wait([running], timeout=0.002).not_done:
            peak = max(peak, process.memory_info().rss)
    return running.result(), peak - before
