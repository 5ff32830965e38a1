"""Formulas as textbooks print them, each beside SciPy code that computes it without densifying.

As printed, most range over every i and j. Yet each can be had in time proportional to the stored
entries, the dense operands and the result, times small dense extents.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp

from support.textbook_operands import operands

__all__ = ["FORMULAS", "Formula", "operands"]


@dataclass(frozen=True)
class Formula:
    name: str
    program: str
    inputs: tuple[str, ...]
    options: Callable[[dict], dict]  # from the operands to the keywords of `evaluate`
    expert: Callable

    def pick(self, given):
        """The operands of this formula, out of all those that `operands` builds."""
        return {name: given[name] for name in self.inputs}


FORMULAS: list[Formula] = []


def formula(*statements, options=lambda given: {}):
    """Lists a formula under the decorated function's name, with its parameters as the operands."""

    def add(expert):
        inputs = tuple(inspect.signature(expert).parameters)
        FORMULAS.append(Formula(expert.__name__, "\n".join(statements), inputs, options, expert))
        return expert

    return add


def csr(name):
    return lambda given: {"formats": {name: "csr"}}


def classes(given):
    return {"sizes": {"c": given["classes"]}}


def entries(A):
    A = A.tocoo()
    return *A.coords, A.data


def mapped(A, function):
    """`function(i, j, value)` on the pattern of A."""
    i, j, value = entries(A)
    return sp.csr_array((function(i, j, value), (i, j)), shape=A.shape)


def one_hot(label):
    return np.eye(label.max() + 1)[label]


def squared_distances(X, C):
    return X.power(2).sum(1)[:, None] - 2 * (X @ C.T) + (C**2).sum(1)


def dots(U, V):
    return np.einsum("ek,ek->e", U, V)


# Numerical linear algebra and finite elements


@formula("y[i] = (b[i] - sum(j, A[i,j] * x[j] where j != i)) / A[i,i]")
def jacobi_step(A, x, b):
    return x + (b - A @ x) / A.diagonal()


@formula("y[i] = ((i == j) - omega * A[i,j] / A[i,i]) * x[j] + omega * b[i] / A[i,i]")
def damped_jacobi_step(A, x, b, omega):
    return x + omega * (b - A @ x) / A.diagonal()


@formula("r[i] = sum(j, (1 - (i == j)) * abs(A[i,j]))")
def gershgorin_radii(A):
    return abs(A).sum(1) - abs(A.diagonal())


@formula("s = max(i, sum(j, abs((i == j) - A[i,j])))")
def norm_of_identity_minus_matrix(A):
    return abs(sp.eye_array(A.shape[0]) - A).sum(1).max()


@formula("d[i] = sum(j, W[i,j])", "N[i,j] = (i == j) - W[i,j] / sqrt(d[i] * d[j])", options=csr("N"))
def normalised_laplacian(W):
    d = W.sum(1)
    return sp.eye_array(len(d)) - mapped(W, lambda i, j, w: w / np.sqrt(d[i] * d[j]))


@formula("B[i,j] = (A[i,j] + A[j,i]) / 2 - sigma * (i == j)", options=csr("B"))
def shifted_symmetric_part(A, sigma):
    return (A + A.T) / 2 - sigma * sp.eye_array(A.shape[0])


@formula("K[i,j] = penalty if (i == j) & fixed[i] else A[i,j]", options=csr("K"))
def penalty_boundary(A, fixed, penalty):
    return A + sp.diags_array(fixed * (penalty - A.diagonal()))


@formula("B[p,q] = P[i,p] * A[i,j] * P[j,q]", options=csr("B"))
def galerkin_product(A, P):
    return P.T @ (A @ P)


@formula("M[i,j] = (i == j) * sum(k, W[i,k])", options=lambda o: csr("M")(o) | {"sizes": {"j": o["n"]}})
def lumped_mass(W):
    return sp.diags_array(W.sum(1)).tocsr()


@formula(
    "y[i] = (2 * (i == j) - (abs(i - j) == 1)) / h**2 * x[j]", options=lambda o: {"sizes": {"i": o["n"]}}
)
def second_difference(x, h):
    return np.convolve(x, [-1, 2, -1], "same") / h**2


# Statistics and machine learning

MEANS = "mu[j] = sum(i, X[i,j]) / n"


@formula(
    MEANS,
    "sd[j] = sqrt(sum(i, (X[i,j] - mu[j])**2) / n)",
    "Z[i,j] = (X[i,j] - mu[j]) / sd[j]",
    "y[i] = Z[i,j] * v[j]",
)
def z_scores_times_vector(X, v, n):
    mu = X.sum(0) / n
    w = v / np.sqrt(X.power(2).sum(0) / n - mu**2)
    return X @ w - mu @ w


@formula(MEANS, "S[j,k] = sum(i, (X[i,j] - mu[j]) * (X[i,k] - mu[k])) / (n - 1)", "y[j] = S[j,k] * v[k]")
def covariance_times_vector(X, v, n):
    mu = X.sum(0) / n
    return (X.T @ (X @ v) - n * mu * (mu @ v)) / (n - 1)


@formula(
    MEANS,
    "nu = sum(i, b[i]) / n",
    "r[j] = sum(i, (X[i,j] - mu[j]) * (b[i] - nu))"
    " / sqrt(sum(i, (X[i,j] - mu[j])**2) * sum(i, (b[i] - nu)**2))",
)
def pearson_correlation(X, b, n):
    b = b - b.mean()
    return X.T @ b / np.sqrt((X.power(2).sum(0) - X.sum(0) ** 2 / n) * (b @ b))


@formula(
    "E[i,j] = sum(k, X[i,k]) * sum(l, X[l,j]) / sum(l, k, X[l,k])",
    "s = sum(i, j, (X[i,j] - E[i,j])**2 / E[i,j])",
)
def chi_squared(X):
    return X.sum() * ((1 / X.sum(1)) @ X.power(2) @ (1 / X.sum(0)) - 1)


@formula("Y[i,j] = X[i,j] / sum(k, X[i,k]) * log(n / sum(l, X[l,j] > 0))", options=csr("Y"))
def tf_idf(X, n):
    length, idf = X.sum(1), np.log(n / (X > 0).sum(0))
    return mapped(X, lambda i, j, f: f / length[i] * idf[j])


@formula(
    "df[j] = sum(i, X[i,j] > 0); dl[i] = sum(j, X[i,j]); avgdl = sum(i, dl[i]) / n",
    "idf[j] = log((n - df[j] + 0.5) / (df[j] + 0.5) + 1)",
    "s[i] = sum(j, v[j] * idf[j] * X[i,j] * (k1 + 1) / (X[i,j] + k1 * (1 - beta + beta * dl[i] / avgdl)))",
)
def bm25(X, v, n, k1, beta):
    df, dl = (X > 0).sum(0), X.sum(1)
    idf, damping = np.log((n - df + 0.5) / (df + 0.5) + 1), k1 * (1 - beta + beta * dl / dl.mean())
    return mapped(X, lambda i, j, f: f * (k1 + 1) / (f + damping[i])) @ (v * idf)


@formula(
    "N[c,j] = sum(i, X[i,j] where label[i] == c)",
    "theta[c,j] = (N[c,j] + alpha) / (sum(k, N[c,k]) + alpha * m)",
    "S[i,c] = log(sum(l, label[l] == c) / n) + sum(j, X[i,j] * log(theta[c,j]))",
    options=classes,
)
def naive_bayes(X, label, alpha, n, m):
    N = X.T @ one_hot(label)
    return np.log(np.bincount(label) / n) + X @ np.log((N + alpha) / (N.sum(0) + alpha * m))


@formula(
    "Y[i,j] = U[i,k] * V[j,k]",
    "s = sum(i, j, (X[i,j] * log(X[i,j] / Y[i,j]) if X[i,j] > 0 else 0) - X[i,j] + Y[i,j])",
)
def nmf_kl_divergence(X, U, V):
    i, j, x = entries(X)
    return x @ np.log(x / dots(U[i], V[j])) - x.sum() + U.sum(0) @ V.sum(0)


@formula("Y[i,k] = U[i,k] * sum(j, V[j,k] * X[i,j] / sum(l, U[i,l] * V[j,l])) / sum(j, V[j,k])")
def nmf_multiplicative_update(X, U, V):
    return U * (mapped(X, lambda i, j, x: x / dots(U[i], V[j])) @ V) / V.sum(0)


@formula("y[i] = argmin(c, sum(j, (X[i,j] - C[c,j])**2))")
def k_means_assignment(X, C):
    return squared_distances(X, C).argmin(1)


@formula("C[c,j] = sum(i, (label[i] == c) * X[i,j]) / sum(i, label[i] == c)", options=classes)
def k_means_update(X, label):
    return (X.T @ one_hot(label) / np.bincount(label)).T


@formula("K[i,c] = exp(-sum(j, (X[i,j] - C[c,j])**2) / (2 * sigma**2))")
def rbf_kernel(X, C, sigma):
    return np.exp(-squared_distances(X, C) / (2 * sigma**2))


@formula("D[i,c] = sum(j, abs(X[i,j] - C[c,j]))")
def manhattan_distances(X, C):
    i, j, x = entries(X)
    return np.stack([abs(c).sum() + np.bincount(i, abs(x - c[j]) - abs(c[j]), X.shape[0]) for c in C], 1)


@formula("D[i,c] = 1 - sum(j, X[i,j] * C[c,j]) / (sqrt(sum(j, X[i,j]**2)) * sqrt(sum(j, C[c,j]**2)))")
def cosine_distances(X, C):
    return 1 - X @ C.T / np.sqrt(np.outer(X.power(2).sum(1), (C**2).sum(1)))


@formula("s = sum(i, maximum(0, 1 - side[i] * (sum(j, v[j] * R[i,j]) - beta))) / n + alpha * sum(j, v[j]**2)")
def hinge_loss(R, v, side, alpha, beta, n):
    return np.maximum(0, 1 - side * (R @ v - beta)).sum() / n + alpha * v @ v


@formula(
    "P[i,j] = sigmoid(sum(k, U[i,k] * V[j,k]))",
    "s = -sum(i, j, (R[i,j] > 0) * ((R[i,j] > 3) * log(P[i,j]) + (1 - (R[i,j] > 3)) * log(1 - P[i,j])))",
)
def logistic_loss_on_ratings(R, U, V):
    i, j, r = entries(R)
    return np.logaddexp(0, np.where(r > 3, -1, 1) * dots(U[i], V[j])).sum()


@formula("s = sum(i, j, (1 + alpha * R[i,j]) * ((R[i,j] > 0) - sum(k, U[i,k] * V[j,k]))**2)")
def implicit_als_loss(R, U, V, alpha):
    i, j, r = entries(R)
    y = dots(U[i], V[j])
    return ((1 + alpha * r) * (1 - y) ** 2 - y**2).sum() + np.vdot(U.T @ U, V.T @ V)


@formula(
    "P[i,c] = exp(sum(j, C[c,j] * X[i,j])) / sum(d, exp(sum(j, C[d,j] * X[i,j])))",
    "s = -sum(i, c, (label[i] == c) * log(P[i,c])) / n",
)
def softmax_cross_entropy(X, C, label, n):
    Z = X @ C.T
    return (logsumexp(Z, 1) - Z[np.arange(n), label]).mean()


@formula("B[i,j] = sign(A[i,j]) * maximum(abs(A[i,j]) - tau, 0)", options=csr("B"))
def soft_threshold(A, tau):
    return mapped(A, lambda i, j, a: a - a.clip(-tau, tau))


@formula("B[i,j] = minimum(maximum(A[i,j], -tau), tau)", options=csr("B"))
def clipping(A, tau):
    return mapped(A, lambda i, j, a: a.clip(-tau, tau))


# Graphs


@formula(
    "d[i] = sum(j, L[i,j])",
    "M[i,j] = alpha * (L[i,j] / d[i] if d[i] > 0 else 1 / n) + (1 - alpha) / n",
    "y[j] = x[i] * M[i,j]",
)
def google_matrix(L, x, alpha, n):
    d = L.sum(1)
    return alpha * (L.T @ (x / np.maximum(d, 1))) + (alpha * x[d == 0].sum() + (1 - alpha) * x.sum()) / n


@formula("y[i] = sum(j, k, alpha * L[j,i] * (j == k) + alpha**2 * L[j,k] * L[k,i])")
def katz_two_terms(L, alpha):
    d = L.sum(0)
    return alpha * d + alpha**2 * (L.T @ d)


@formula("s = sum(i, j, W[i,j] * sum(k, (U[i,k] - U[j,k])**2)) / 2")
def dirichlet_energy(W, U):
    return W.sum(1) @ dots(U, U) - np.vdot(U, W @ U)


@formula(
    "cut = sum(i, j, W[i,j] * (1 - side[i] * side[j])) / 4",
    "s = cut / minimum(sum(i, j, W[i,j] where side[i] > 0), sum(i, j, W[i,j] where side[i] < 0))",
)
def cut_and_conductance(W, side):
    d = W.sum(1)
    return (side > 0) @ (W @ (side < 0)) / min(d @ (side > 0), d @ (side < 0))


@formula("d[i] = sum(j, G[i,j])", "y[i] = sum(j, k, G[i,j] * G[j,k] * G[k,i]) / (d[i] * (d[i] - 1))")
def clustering_coefficients(G):
    d = G.sum(1)
    return (G @ G * G).sum(1) / (d * (d - 1))


@formula(
    "J[i,j] = sum(k, minimum(G[i,k], G[j,k])) / sum(k, maximum(G[i,k], G[j,k])) where G[i,j]",
    options=csr("J"),
)
def jaccard_on_edges(G):
    d = G.sum(1)
    return mapped(G @ G * G, lambda i, j, shared: shared / (d[i] + d[j] - shared))


@formula("d[i] = sum(j, G[i,j])", "B[i,j] = G[i,j] - d[i] * d[j] / sum(k, d[k])", "y[i] = B[i,j] * x[j]")
def modularity_times_vector(G, x):
    d = G.sum(1)
    return G @ x - d * (d @ x) / d.sum()


@formula("y[i] = argmax(c, sum(j, W[i,j] * (label[j] == c)))", options=classes)
def label_propagation(W, label):
    return (W @ one_hot(label)).argmax(1)


@formula("y[j] = ~seen[j] & any(i, fixed[i] & (L[i,j] != 0))")
def breadth_first_step(L, fixed, seen):
    return ~seen & (L.T @ fixed > 0)


@formula("y[j] = min(i, x[i] + (0 if i == j else W[i,j] if W[i,j] != 0 else inf))")
def bellman_ford_step(W, x):
    (i, j, w), y = entries(W), x.copy()
    np.minimum.at(y, j, x[i] + w)
    return y


@formula("Y[s,j] = any(i, F[s,i] & ((i == j) | (L[i,j] != 0)))", options=csr("Y"))
def multi_source_reachability(F, L):
    return (F + F @ L) != 0


@formula(
    "E[h,i,j] = sum(d, Q[h,i,d] * K[h,j,d]) / sqrt(width) if G[i,j] != 0 else -inf",
    "P[h,i,j] = exp(E[h,i,j]) / sum(l, exp(E[h,i,l]))",
    "Y[h,i,d] = P[h,i,j] * H[h,j,d]",
)
def multi_head_attention(G, Q, K, H, width):
    def head(q, k, h):
        E = mapped(G, lambda i, j, _: np.exp(dots(q[i], k[j]) / np.sqrt(width)))
        return E @ h / E.sum(1)[:, None]

    return np.stack(list(map(head, Q, K, H)))


# Tensors


@formula("s = sum(i, j, k, (T[i,j,k] - sum(r, U[i,r] * V[j,r] * Z[k,r]))**2)")
def cp_loss(T, U, V, Z):
    i, j, k, t = entries(T)
    return t @ (t - 2 * dots(U[i] * V[j], Z[k])) + ((U.T @ U) * (V.T @ V) * (Z.T @ Z)).sum()


@formula("s = sum(i, j, k, (T[i,j,k] - sum(p, q, r, core[p,q,r] * U[i,p] * V[j,q] * Z[k,r]))**2)")
def tucker_loss(T, core, U, V, Z):
    i, j, k, t = entries(T)
    model = sum(u * dots(V[j] @ face, Z[k]) for u, face in zip(U[i].T, core, strict=True))
    norm = np.einsum("pqr,pa,qb,rc,abc", core, U.T @ U, V.T @ V, Z.T @ Z, core, optimize=True)
    return t @ (t - 2 * model) + norm


@formula("Y[i,q,r] = T[i,j,k] * V[j,q] * Z[k,r]")
def mode_products(T, V, Z):
    i, j, k, t = entries(T)
    rows = sp.csr_array((t, (i, np.arange(len(t)))), shape=(T.shape[0], len(t)))
    return np.stack([rows @ (v[:, None] * Z[k]) for v in V[j].T], 1)
