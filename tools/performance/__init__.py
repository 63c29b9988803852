"""The tables and charts that tools/write_performance.py makes."""
