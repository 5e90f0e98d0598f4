"""`fastml cluster`: group the rows of a file by topic."""

from pathlib import Path

import click

from fastml.cli import options
from fastml.cli.console import announcing_compilation, file_or_stdin, note, show
from fastml.core.display import table
from fastml.core.errors import counted


@click.command()
@options.optional_file
@click.option("-k", "--clusters", metavar="N", type=click.IntRange(1), required=True, help="The number of clusters.")
@options.text
@options.encoding
@options.seed
@options.threads
def cluster(
    file: Path | None, clusters: int, text: tuple[str, ...], encoding: str, seed: int, threads: int | None
) -> None:
    """Print the cluster of each row of a file, in order.

    Clusters are numbered from 0, the largest first. Their sizes and most distinctive words go to standard error.
    FILE is anything that predict reads, or - for standard input. Labels in it are not used.
    """
    from fastml.core.rows import Csr
    from fastml.runtime.threads import thread_count
    from fastml.tools.input_files import read_all
    from fastml.tools.topics import find_topics

    n_threads = thread_count(threads)
    with announcing_compilation():
        inputs = read_all(file_or_stdin(file), text, encoding, n_threads)
        if clusters > (n_rows := inputs.n_rows if isinstance(inputs, Csr) else len(inputs)):
            raise ValueError(f"{file or 'standard input'}: -k is {clusters:,}, for {counted(n_rows, 'row')}. Lower it.")
        topics = find_topics(inputs, clusters, seed, n_threads)
    show("\n".join(map(str, topics.labels.tolist())))
    sizes = table([("cluster", "rows"), *((number, f"{size:,}") for number, size in enumerate(topics.sizes))])
    title = "telling features" if isinstance(inputs, Csr) else "telling words"
    for line, words in zip(sizes, [[title], *topics.words], strict=True):
        note(f"{line}  {' '.join(words)}".rstrip())
    if topics.n_empty:
        note(f"Put {counted(topics.n_empty, 'row')} with nothing to go by in cluster 0.")
