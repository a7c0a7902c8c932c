"""The detectors of Nwaigwe et al. 2023, which read one statistic of the graph."""
