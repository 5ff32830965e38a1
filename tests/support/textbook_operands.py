"""The operands of the textbook formulas, at any size."""

import numpy as np
import scipy.sparse as sp

CLASSES, RANK, HEADS = 5, 4, 3


def operands(n, form="csr"):
    """All operands by name, for n >= 10. Matrices have SciPy's format `form` and about 4 entries a row."""
    rng = np.random.default_rng(0)
    m, depth, every = n // 2, n // 3, np.arange(n)

    def scattered(columns, per_row):
        """Ones at random places, so that some rows are empty."""
        places = rng.integers(n, size=per_row * n), rng.integers(columns, size=per_row * n)
        return sp.csr_array((np.ones(per_row * n), places), shape=(n, columns)).sign()

    def one_a_row(column, columns):
        return sp.csr_array((np.ones(n), (every, column)), shape=(n, columns))

    def filled(pattern, draw, *bounds):
        result = pattern.tocsr(copy=True)
        result.sum_duplicates()
        result.data = draw(*bounds, result.nnz).astype(float)
        return result

    def finished(matrix):
        matrix = matrix.tocsr()
        matrix.sum_duplicates()
        matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
        return matrix.asformat(form)

    # A ring gives every vertex two neighbours; chords that skip one vertex close triangles.
    ring = one_a_row((every + 1) % n, n)
    chords = one_a_row((every + np.where(every % 3, rng.integers(1, n, n), 2)) % n, n)
    W = filled(ring + chords, rng.uniform, 0.1, 1)
    links = sp.diags_array((every % 7 > 0) * 1.0) @ scattered(n, 4)
    matrices = {
        "A": filled(scattered(n, 3), rng.uniform, -1, 1) + 5 * sp.eye_array(n),  # a full diagonal
        "W": W + W.T,  # an undirected graph with positive weights and no loops
        "G": (W + W.T).sign(),  # its adjacency matrix
        "L": links,  # directed links, with dangling vertices
        "F": scattered(n, 4).astype(bool),  # the vertices that each source has reached
        "P": filled(one_a_row(every % m, m) + scattered(m, 1), rng.uniform, 0.1, 1),  # a prolongation
        "X": filled(one_a_row(every % m, m) + scattered(m, 3), rng.integers, 1, 6),  # counts; no empty line
        "R": filled(scattered(m, 4), rng.integers, 1, 6),  # ratings, with empty rows
    }
    places = tuple(rng.integers(extent, size=4 * n, dtype=np.int32) for extent in (n, m, depth))
    T = sp.coo_array((rng.uniform(0.5, 2, 4 * n), places), shape=(n, m, depth))
    T.sum_duplicates()
    fixed = rng.permutation(n) % 5 == 0
    return {
        **{name: finished(matrix) for name, matrix in matrices.items()},
        "T": T,
        "x": rng.uniform(0, 3, n),
        "b": rng.normal(size=n),
        "v": rng.normal(size=m),
        "label": rng.permutation(n) % CLASSES,
        "side": rng.permutation(n) % 2 * 2.0 - 1,
        "fixed": fixed,  # a boundary, or a frontier
        "seen": fixed | (rng.random(n) < 0.3),
        "C": rng.normal(size=(CLASSES, m))
        / np.sqrt(m),  # centres, landmarks or weights, of about unit length
        "U": rng.uniform(0.1, 1, (n, RANK)),
        "V": rng.uniform(0.1, 1, (m, RANK)),
        "Z": rng.uniform(0.1, 1, (depth, RANK)),
        "core": rng.normal(size=(RANK, RANK, RANK)),
        **{name: rng.normal(size=(HEADS, n, RANK)) for name in "QKH"},
        "n": n,
        "m": m,
        "classes": CLASSES,
        "width": RANK,
        "h": 1 / (n + 1),
        "alpha": 0.85,
        "beta": 0.75,
        "k1": 1.2,
        "omega": 2 / 3,
        "sigma": 2.5,
        "tau": 0.5,
        "penalty": 1e8,
    }
