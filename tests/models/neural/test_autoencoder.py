import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles
from sklearn.decomposition import PCA

from fastml import Autoencoder
from tests.models.neural import naive

RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(150, 8)) * [9, 6, 4, 1, 1, 1, 1, 1] @ np.linalg.qr(RNG.normal(size=(8, 8)))[0] * 50 + 1000
SPARSE = sp.csr_array(naive.sparse_rows(150, 8, 0.3).multiply([[1, 0.8, 0.6, 0.2, 0.2, 0.2, 0.2, 0.2]]))


@pytest.mark.parametrize("X", [TABLE, SPARSE], ids=["unscaled table", "sparse rows"])
def test_a_linear_autoencoder_spans_pcas_subspace(X):
    model = Autoencoder(3, "identity", alpha=0, learning_rate_init=0.02, max_iter=1200, tol=None).fit(X)
    table = X.toarray() if sp.issparse(X) else X
    pca = PCA(3).fit(table)
    assert subspace_angles(model.coefs_[-1].T, pca.components_.T).max() < 0.01
    reconstructed = pca.inverse_transform(pca.transform(table))
    assert_allclose(model.inverse_transform(model.transform(X)), reconstructed, atol=0.03 * table.std())
    assert model.score(X) == pytest.approx(pca.explained_variance_ratio_.sum(), abs=1e-3)


@pytest.mark.parametrize("X", [TABLE, SPARSE, SPARSE * 30], ids=["table", "sparse", "unscaled sparse"])
def test_the_encoder_the_decoder_the_errors_and_the_score_agree_with_the_weights(X):
    model, table = Autoencoder((16, 3), max_iter=5, tol=None).fit(X), sp.csr_array(X).toarray()
    layers, features = naive.layers_of(model), model.transform(X)
    assert [coef.shape for coef in model.coefs_] == [(8, 16), (16, 3), (3, 16), (16, 8)]
    assert_allclose(features, np.tanh(naive.scores(layers[:2], "tanh", table)), atol=1e-9)
    reconstructed = naive.scores(layers, "tanh", table)
    assert_allclose(model.inverse_transform(features), reconstructed, atol=1e-9)
    errors = ((reconstructed - table) ** 2).sum(axis=1)
    assert_allclose(model.reconstruction_error(X), errors)
    assert model.score(X) == pytest.approx(1 - errors.mean() / table.var(axis=0).sum())
    assert model.get_feature_names_out().tolist() == ["autoencoder0", "autoencoder1", "autoencoder2"]
    with pytest.raises(ValueError, match="8 columns, but the model has 3 features"):
        model.inverse_transform(X)


def test_a_deep_one_follows_a_curve_that_no_line_can():
    angles = np.linspace(0, 4, 100)
    X = np.column_stack([np.cos(angles), np.sin(angles)])
    model = Autoencoder((16, 1), learning_rate_init=0.02, early_stopping=True, n_iter_no_change=40).fit(X)
    assert model.score(X) > 0.95 > 0.8 > PCA(1).fit(X).explained_variance_ratio_[0]
    assert model.reconstruction_error([[0, -3]])[0] > 10 * model.reconstruction_error(X).max()


def test_it_needs_a_hidden_layer():
    with pytest.raises(ValueError, match="hidden_layer_sizes"):
        Autoencoder(()).fit(TABLE)
