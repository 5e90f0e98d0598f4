"""`BayesianNetwork` against pyAgrum, on the public networks."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyagrum as gum
import pyarrow as pa
from pyarrow import csv

import fastml
from benchmarks.compare.data import Data
from benchmarks.compare.measure import THREADS, timed, timed_fastml, timed_once
from benchmarks.compare.report import TIMING_COLUMNS, Table, at_most, duration, speed_up, timing_cells

_QUERIES, _N_ITER = 100, 5
Query = tuple[str, dict[str, str]]


def fitting(data: Data) -> Table:
    ours, theirs = _networks(data, "alarm")
    rows = ours.sample(10**6 // data.every, random_state=0)
    path = _written(rows, data.scratch / "alarm.csv")
    loaded = timed(gum.BNLearner, str(path), theirs)
    counted = min((timed(_learn, loaded.result, theirs, n) for n in {1, THREADS}), key=lambda run: run.seconds)
    table = Table(
        "Fitting a Bayesian network",
        "Alarm's 37 conditional probability tables from a million sampled rows of strings, with smoothing 1. "
        "pyAgrum's `BNLearner` takes rows only as a CSV file, and writes one if it is given a frame. Here it gets the "
        f"file ready-made, and the states. It reads for {duration(loaded.seconds)} and counts for "
        f"{duration(counted.seconds)}. In the last row, which has no target, fastml starts from that file too, and "
        "pyarrow's reading takes most of the time.",
        ["fastml's input", *TIMING_COLUMNS, "Largest difference"],
    )
    peer_seconds, model = loaded.seconds + counted.seconds, _same_structure(ours, smoothing=1)
    inputs = {"The result of `sample`": lambda: rows, "pandas, strings": lambda: pd.DataFrame(rows)}
    inputs |= {"pandas, categories": lambda: pd.DataFrame(rows, dtype="category")}
    inputs |= {"Polars, strings": lambda: pl.from_arrow(pa.table(rows))}
    for name, make in inputs.items():
        runs = timed_fastml(model, "fit", make())
        table.add(
            name, *timing_cells(runs, peer_seconds, 10), at_most(_max_difference(model, counted.result), 1e-9, "{:.0e}")
        )
    as_text = csv.ConvertOptions(column_types=dict.fromkeys(rows, pa.string()))
    model.set_params(n_jobs=THREADS)
    seconds = timed(lambda: model.fit(csv.read_csv(path, convert_options=as_text))).seconds
    times = "", duration(seconds), duration(peer_seconds), f"{peer_seconds / seconds:.1f}x"
    table.add("The CSV file", *times, at_most(_max_difference(model, counted.result), 1e-9, "{:.0e}"))
    return table


def queries(data: Data) -> Table:
    table = Table(
        "Queries on a Bayesian network",
        f"{_QUERIES} queries on Hepar II, each for one random variable, given others from a sampled row. The peer is "
        "the fastest of pyAgrum's three exact engines, rebuilt for each query or reused, on one thread or on all. It "
        "is told the target, so that it can prune. fastml answers a query on one thread.",
        ["Observed variables", "fastml", "Peer", "Speed-up", "Fastest peer", "Largest difference"],
    )
    ours, theirs = _networks(data, "hepar2")
    rows, rng = ours.sample(_QUERIES, random_state=0), np.random.default_rng(0)
    engines = gum.LazyPropagation, gum.VariableElimination, gum.ShaferShenoyInference
    ours.query(next(iter(rows)))
    for n_given in 0, 3, 10, 30:
        choices = (rng.choice(list(rows), n_given + 1, replace=False).tolist() for _ in range(_QUERIES))
        questions = [(target, {name: rows[name][i] for name in given}) for i, (target, *given) in enumerate(choices)]
        run = timed(lambda asked: [list(ours.query(*question).values()) for question in asked], questions)
        setups = product(engines, (True, False), {1, THREADS})
        setup = min(setups, key=lambda setup: timed_once(_query_peer, theirs, questions, *setup).seconds)
        peer = timed(_query_peer, theirs, questions, *setup)
        gap = abs(np.concatenate(run.result) - np.concatenate(peer.result)).max()
        times = duration(run.seconds), duration(peer.seconds), speed_up(run.seconds, peer.seconds, 1)
        name = f"{setup[0].__name__}, {'reused' if setup[1] else 'rebuilt'}, threads: {setup[2]}"
        table.add(n_given, *times, name, at_most(gap, 1e-6, "{:.0e}"))
    return table


def missing_values(data: Data) -> Table:
    table = Table(
        "EM on a Bayesian network",
        f"{_N_ITER} iterations of soft EM on sampled rows of Alarm, with a tenth of the values missing and smoothing "
        "1. Each library chooses its own initialisation. pyAgrum's reading of the rows is not timed. The scores are "
        "mean log-likelihoods of new rows. There is no target.",
        ["Rows", *TIMING_COLUMNS, "Score", "Peer's score"],
    )
    ours, theirs = _networks(data, "alarm")
    n_rows, rng, fresh = 2000 // data.every, np.random.default_rng(2), ours.sample(10_000, random_state=1)
    whole = ours.sample(n_rows, random_state=0)
    rows = {name: np.where(rng.random(n_rows) < 0.1, None, column) for name, column in whole.items()}
    model = _same_structure(ours, smoothing=1, max_iter=_N_ITER, tol=None)
    threaded, alone = timed_fastml(model, "fit", rows)
    learner = gum.BNLearner(str(_written(rows, data.scratch / "gaps.csv")), theirs)
    learner.useEM(1e-12)
    learner.EMsetMaxIter(_N_ITER)
    peer = min((timed(_learn, learner, theirs, n) for n in {1, THREADS}), key=lambda run: run.seconds)
    learnt = fastml.BayesianNetwork.from_tables(ours.parents, _tables(model, peer.result), states=ours.states)
    times = *map(duration, (alone.seconds, threaded.seconds, peer.seconds)), f"{peer.seconds / threaded.seconds:.0f}x"
    table.add(f"{n_rows:,}", *times, f"{model.score(fresh):.3f}", f"{learnt.score(fresh):.3f}")
    return table


def _networks(data: Data, name: str) -> tuple[fastml.BayesianNetwork, Any]:
    path = data.folder / "bif" / f"{name}.bif"
    return fastml.read_bif(path), gum.loadBN(str(path))


def _same_structure(network: fastml.BayesianNetwork, **params: Any) -> fastml.BayesianNetwork:
    return fastml.BayesianNetwork(network.parents, states=network.states, **params)


def _written(rows: dict[str, np.ndarray], path: Path) -> Path:
    pl.from_arrow(pa.table(rows)).write_csv(path, null_value="?")
    return path


def _learn(loaded: Any, network: Any, n_threads: int) -> Any:
    loaded.setNumberOfThreads(n_threads)
    loaded.useSmoothingPrior(1)
    return loaded.learnParameters(network.dag())


def _tables(model: fastml.BayesianNetwork, peer: Any) -> dict[str, np.ndarray]:
    """The peer's tables, with our order of axes. Its arrays have the axes of its `names` backwards."""
    families = {name: [name, *reversed(parents)] for name, parents in model.parents.items()}
    return {name: peer.cpt(name).reorganize(family).toarray() for name, family in families.items()}


def _max_difference(model: fastml.BayesianNetwork, peer: Any) -> float:
    return max(abs(model.tables_[name].probabilities - table).max() for name, table in _tables(model, peer).items())


def _query_peer(network: Any, questions: list[Query], kind: type, is_reused: bool, n_threads: int) -> list[list[float]]:
    engine, answers = None, []
    for target, given in questions:
        if engine is None or not is_reused:
            engine = kind(network)
            engine.setNumberOfThreads(n_threads)
        engine.setEvidence(given)
        engine.setTargets({target})
        answers.append(engine.posterior(target).tolist())
    return answers
