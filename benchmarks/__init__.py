"""Four kinds of measurement.

pytest benchmarks                      each kernel, while tuning it
asv run                                time and peak memory, from commit to commit
python -m benchmarks.compare           fastml beside its peers, and against its targets
python -m benchmarks.against_commit    the checkout's models and speed beside those of one commit
"""
