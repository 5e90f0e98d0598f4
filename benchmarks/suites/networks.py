"""Time and peak memory of Bayesian networks: at one size, and at ten times that."""

import numpy as np

import fastml

_STATES = 3


def band(n_variables: int) -> fastml.BayesianNetwork:
    """Each variable depends on the three before it."""
    rng = np.random.default_rng(0)
    parents = {variable: list(range(max(variable - 3, 0), variable)) for variable in range(n_variables)}
    tables = {variable: rng.dirichlet([1] * _STATES, [_STATES] * len(own)) for variable, own in parents.items()}
    states = dict.fromkeys(parents, _STATES)
    return fastml.BayesianNetwork.from_tables(parents, tables, states=states, smoothing=1, max_iter=5, tol=None)


class Fit:
    params, param_names = ((0, 0.1), (20_000, 200_000)), ("missing", "rows")
    rounds, repeat, number, warmup_time, timeout = 1, 3, 1, 0, 600

    def setup(self, missing: float, n_rows: int) -> None:
        self.network, rng = band(30), np.random.default_rng(1)
        whole = self.network.sample(n_rows, random_state=0)
        self.rows = {name: np.where(rng.random(n_rows) < missing, np.nan, column) for name, column in whole.items()}
        self.network.fit(self.rows)

    def time_fit(self, missing: float, n_rows: int) -> None:
        self.network.fit(self.rows)

    def peakmem_fit(self, missing: float, n_rows: int) -> None:
        self.network.fit(self.rows)


class Ask:
    params, param_names = (1000, 10_000), ("variables",)

    def setup(self, n_variables: int) -> None:
        self.network, self.given = band(n_variables), dict.fromkeys(range(9, n_variables, 10), 0)
        self.network.query(0, self.given)

    def time_query(self, n_variables: int) -> None:
        self.network.query(0, self.given)

    def time_most_probable(self, n_variables: int) -> None:
        self.network.most_probable(self.given)
