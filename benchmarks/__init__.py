"""Four kinds of measurement.

pytest benchmarks                      each kernel, while tuning it
asv run                                time and peak memory, from commit to commit
python -m benchmarks.compare           fastml against other libraries (its peers), and against its targets
python -m benchmarks.against_commit    the checkout's models and speed against those of one commit
"""
