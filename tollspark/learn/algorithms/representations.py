"""The shared representations that the MSIDA paper compares. All project terms linearly, so all fold alike."""

import numpy as np
from scipy import sparse

from tollspark.learn.algorithms.pivots import presence
from tollspark.learn.algorithms.scl import SCL, may_predict, top_directions


class SFA(SCL):
    """Spectral feature alignment (Pan et al. 2010): a spectral embedding of the graph between terms and pivots."""

    def _directions(self, terms: sparse.csr_matrix, pivots: np.ndarray) -> np.ndarray:
        held = presence(terms)
        together = (held.T @ held[:, pivots]).toarray()
        together *= may_predict(held, pivots, together)
        together[pivots] = 0
        degrees = np.outer(together.sum(axis=1), together.sum(axis=0))
        return top_directions(together / np.sqrt(np.maximum(degrees, 1)), self.n_components)


class MVPCA(SCL):
    """Multi-view PCA, after Ji et al. (2011): pivots are one view of a post, and the other terms a second.

    The directions are those of the second view that covary most with the first.
    """

    def _directions(self, terms: sparse.csr_matrix, pivots: np.ndarray) -> np.ndarray:
        pivot_view = terms[:, pivots].toarray()
        covariance = terms.T @ (pivot_view - pivot_view.mean(axis=0))
        held = presence(terms)
        covariance *= may_predict(held, pivots, (held.T @ held[:, pivots]).toarray())
        covariance[pivots] = 0
        return top_directions(covariance, self.n_components)


REPRESENTATIONS: dict[str, type[SCL]] = {"scl": SCL, "sfa": SFA, "mvpca": MVPCA}
