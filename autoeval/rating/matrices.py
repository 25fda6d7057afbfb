"""Symmetric matrices with a row for each model, and then one for each style feature.

Among thousands of models most pairs never meet. So those matrices are sparse, and the only one
that is held whole is an inverse, which is made in place and read a few columns at a time.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, lapack
from threadpoolctl import ThreadpoolController

from autoeval.errors import RunError
from autoeval.rating import Floats, Integers

Matrix = Floats | sparse.csr_array

MANY_MODELS = 500

_COLUMNS = 64  # of an inverse at once, which stay in the cache
_FILLED = 0.25  # past this share of its entries, a matrix multiplies faster whole
_SMALLEST_PIVOT = 1e-11  # as a share of the diagonal; below it, rounding decides the answer
_BLAS = ThreadpoolController().select(user_api="blas")  # finding it takes longer than a small fit
_THREADS = max((library["num_threads"] for library in _BLAS.info()), default=1)


def one_blas_thread() -> AbstractContextManager[object]:
    """Its threads spin while they wait, which doubles the time of small or thin products.

    On a busy machine it doubles that of a large inverse too.
    """
    limit: AbstractContextManager[object] = _BLAS.limit(limits=1)
    return limit


def blocks(rows: int, step: int) -> Iterator[slice]:
    return (slice(first, min(first + step, rows)) for first in range(0, rows, step))


def pair_matrix(a: Integers, b: Integers, values: Floats, size: int) -> Matrix:
    """Totals for each two models, in either seat order."""
    if size > MANY_MODELS:
        seats = a.astype(np.int32, copy=False), b.astype(np.int32, copy=False)
        totals = sparse.csr_array((values, seats), shape=(size, size))
        return totals + totals.T.tocsr()
    table = np.bincount(a.astype(np.intp) * size + b, values, size**2).reshape(size, size)
    return np.asarray(table + table.T, np.float64)


def dense(matrix: Matrix) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


def plus_diagonal(matrix: Matrix, diagonal: Floats) -> Matrix:
    if isinstance(matrix, np.ndarray):
        return matrix + np.diag(diagonal)
    return matrix + sparse.diags_array(diagonal, format="csr")


def laplacian(pairs: Matrix) -> Matrix:
    return plus_diagonal(-pairs, np.asarray(pairs.sum(axis=1)))


def bordered(matrix: Matrix, border: Floats, corner: Floats) -> Matrix:
    if not len(border):
        return matrix
    if isinstance(matrix, np.ndarray):
        return np.block([[matrix, border.T], [border, corner]])
    below = sparse.csr_array(np.hstack([border, corner]))
    above = sparse.hstack([matrix, sparse.csr_array(border.T)], format="csr")
    return sparse.vstack([above, below], format="csr")


def for_products(matrix: Matrix) -> Matrix:
    is_filled = isinstance(matrix, np.ndarray) or matrix.nnz > _FILLED * matrix.shape[0] ** 2
    return dense(matrix) if is_filled else matrix


def quadratic_form(matrix: Matrix) -> Callable[[Floats], Floats]:
    """Gives x' M x for each column x. One triangle of a sparse matrix is half the work."""
    if not isinstance(matrix, np.ndarray):
        matrix = plus_diagonal(2 * sparse.triu(matrix, 1, "csr"), matrix.diagonal())
    half = for_products(matrix)
    return lambda columns: dots(columns, half @ columns)


def dots(first: Floats, second: Floats) -> Floats:
    """Of each column with its match."""
    return np.asarray(np.einsum("ij,ij->j", first, second))


def each_block(work: Callable[[slice], Floats], size: int) -> Floats:
    """Joins the work on blocks of models along its last axis, on as many threads as BLAS had."""
    if size <= MANY_MODELS:
        return work(slice(0, size))
    with ThreadPoolExecutor(_THREADS) as pool:
        return np.concatenate(list(pool.map(work, blocks(size, _COLUMNS))), axis=-1)


def pinned(information: Matrix, size: int) -> Matrix:
    """Makes solvable a matrix that is blind to a common shift of its first `size` parameters.

    The best measured model is held still, which keeps a barely measured one accurate.
    """
    diagonal = information.diagonal()
    is_held = np.arange(len(diagonal)) == np.argmax(diagonal[:size])
    return plus_diagonal(information, diagonal * is_held)


def exact_solver(matrix: Matrix) -> Callable[[Floats], Floats]:
    return partial(cho_solve, (_factor(matrix), False), check_finite=False)


def quick_solver(matrix: Matrix) -> Callable[[Floats], Floats]:
    """By conjugate gradients, while they are the quicker way. It may miss a singular matrix."""
    if isinstance(matrix, np.ndarray):
        return exact_solver(matrix)
    from scipy.sparse.linalg import cg  # late: most boards never get here

    diagonal, exact = matrix.diagonal(), None
    if not (diagonal > 0).all():
        raise no_convergence()
    scaling = sparse.diags_array(1 / diagonal)

    def solve(target: Floats) -> Floats:
        nonlocal exact
        if exact is None:
            found, failed = cg(matrix, target, rtol=1e-10, maxiter=len(target) // 10, M=scaling)
            # The sum of squares that it stops by hides a barely measured model.
            left = np.abs((matrix @ found - target) / diagonal).max()
            if not failed and left <= 1e-6 * np.abs(found).max():
                return np.asarray(found)
            exact = exact_solver(matrix)
        return exact(target)

    return solve


def inverse(matrix: Matrix) -> Floats:
    lower: Floats = lapack.dpotri(_factor(matrix), overwrite_c=True)[0].T
    for rows in blocks(len(lower), 4 * _COLUMNS):
        lower[rows, rows] += np.tril(lower[rows, rows], -1).T
        lower[rows, rows.stop :] = lower[rows.stop :, rows].T
    return lower


def _factor(matrix: Matrix) -> Floats:
    """Cholesky's, with zeros under the diagonal."""
    whole = dense(matrix)
    factor, failed = lapack.dpotrf(whole.T, overwrite_a=whole is not matrix)
    if failed or not (factor.diagonal() ** 2 > _SMALLEST_PIVOT * matrix.diagonal()).all():
        raise no_convergence()
    return np.asarray(factor)


def no_convergence() -> RunError:
    return RunError(
        "The scores did not converge: some models are tied to the rest only by votes that are "
        "almost exactly 0 or 1. Add votes against closer opponents, or leave those models out."
    )


class Influence:
    """How a change in the gradient moves each model from a centre, which weighs the models.

    With equal weights this acts as the pseudo-inverse does.
    """

    def __init__(self, inverse: Floats, centre: Floats) -> None:
        self.inverse, self._shares = inverse, centre / centre.sum()
        self._shift = self._shares @ inverse[: len(centre)]

    def on(self, models: slice) -> Floats:
        """Parameters x models."""
        return np.asarray(self.inverse[:, models] - self._shift[:, None])

    def variances(self) -> Floats:
        """Of the models, if the gradient varies as its information says."""
        size = len(self._shares)
        shift = self._shift[:size]
        return np.asarray(self.inverse.diagonal()[:size] - 2 * shift + self._shares @ shift)
