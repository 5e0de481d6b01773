"""Multi-source iterative domain adaptation (Bhatt, Rajkumar and Roy 2016), extended to K ordered classes."""

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.base import BaseEstimator

from tollspark.learn.logistic import fit_logistic
from tollspark.model.decisions import decide, softmax


class MSIDA(BaseEstimator):
    """Teaches a classifier the target's own vocabulary, from the posts that an ensemble is sure of.

    Parameters
    ----------
    first_threshold, later_threshold : the confidence, in [0, 1], that a pseudo-label needs: θ1 and θ2.
    per_class : measure confidence as a percentile within the predicted class.
    residual : the target classifier adds to the starting ensemble's log-odds.
    n_folds : each post is scored by a target classifier that never trained on it; 1 turns that off.
    max_rounds : the most rounds after the first pseudo-labels.
    eta : how fast weights follow the members' losses.
    penalty : the target classifier's L2 penalty.

    Attributes
    ----------
    member_weights_, target_weight_ : the ensemble is Σ member_weights_ · member log-odds + target_weight_ · X coef_.
    coef_ : (d, n_folds, K) the target classifier of each fold.
    log_odds_, labels_ : the ensemble's output, (u, K) and (u,).
    pseudo_labels_, round_labelled_ : (u,) each post's pseudo-label and the round it came in; NaN where none did.
    history_ : per round, the posts added in each class and the weights, the target classifier's last.
    stop_reason_ : `all_labelled`, `none_confident` or `max_rounds`.
    """

    def __init__(
        self,
        first_threshold: float = 0.5,
        later_threshold: float = 0.1,
        per_class: bool = True,
        residual: bool = True,
        n_folds: int = 4,
        max_rounds: int = 2,
        eta: float = 0.5,
        penalty: float = 0.5,
    ) -> None:
        self.first_threshold = first_threshold
        self.later_threshold = later_threshold
        self.per_class = per_class
        self.residual = residual
        self.n_folds = n_folds
        self.max_rounds = max_rounds
        self.eta = eta
        self.penalty = penalty

    def fit(
        self,
        X: sparse.csr_matrix,
        log_odds: np.ndarray,
        weights: np.ndarray | None = None,
        vote: np.ndarray | None = None,
        known: np.ndarray | None = None,
        folds: np.ndarray | None = None,
    ) -> "MSIDA":
        """X is the target (u, d), and `log_odds` (members, u, K) its members' outputs, with starting `weights`.

        The first pseudo-labels must agree with `vote` (u,). `known` (u,) holds true label ranks, or NaN.
        """
        X, log_odds = sparse.csr_matrix(X), np.asarray(log_odds)
        n_members, n_posts, n_classes = log_odds.shape
        if X.shape[0] != n_posts:
            raise ValueError("X and log_odds must describe the same posts.")
        start = np.full(n_members, 1 / n_members) if weights is None else np.asarray(weights) / np.sum(weights)
        folds = np.arange(n_posts) % self.n_folds if folds is None else folds
        ensemble = np.tensordot(start, log_odds, axes=1)
        base = ensemble * self.residual
        current = np.append(start * n_members, 1) / (n_members + 1)
        self.coef_ = np.zeros((X.shape[1], self.n_folds, n_classes), np.float32)
        self.pseudo_labels_ = np.full(n_posts, np.nan) if known is None else np.array(known, float)
        self.round_labelled_ = 0 * self.pseudo_labels_
        self.history_: list[dict] = []
        self.stop_reason_, outputs = "max_rounds", log_odds

        for number in range(self.max_rounds + 1):
            labels, confidence = self._confidence(ensemble)
            passes = confidence > (self.later_threshold if number else self.first_threshold)
            if number == 0 and vote is not None:
                passes &= decide(ensemble) == vote
            new = passes & np.isnan(self.pseudo_labels_)
            if not new.any() and (number > 0 or np.isnan(self.pseudo_labels_).all()):
                self.stop_reason_ = "none_confident"
                break
            self.pseudo_labels_[new], self.round_labelled_[new] = labels[new], number
            if number > 0:
                losses = ((softmax(outputs[:, new]) - np.eye(n_classes)[labels[new]]) ** 2).sum(axis=2).mean(axis=1) / 2
                current = current * np.exp(-self.eta * losses)
                current /= current.sum()
            outputs = np.concatenate([log_odds, [base + self._refit(X, base, folds)]])
            ensemble = np.tensordot(current, outputs, axes=1)
            added = np.bincount(labels[new], minlength=n_classes).tolist()
            self.history_.append({"round": number, "added": added, "weights": current.tolist()})
            if not np.isnan(self.pseudo_labels_).any():
                self.stop_reason_ = "all_labelled"
                break

        self.target_weight_ = float(current[-1]) if self.history_ else 0.0
        self.member_weights_ = current[:-1] + self.residual * current[-1] * start if self.history_ else start
        self.log_odds_, self.labels_ = ensemble, decide(ensemble)
        return self

    def predict(self, X: sparse.csr_matrix, log_odds: np.ndarray) -> np.ndarray:
        """Label ranks for posts that `fit` did not see."""
        own = self.target_weight_ * (X @ self.coef_.mean(axis=1))
        return decide(np.tensordot(self.member_weights_, log_odds, axes=1) + own)

    def _confidence(self, ensemble: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # The median, which `decide` takes on long scales, would drag every round towards the middle.
        labels, n_classes = ensemble.argmax(axis=1), ensemble.shape[1]
        probability = softmax(ensemble)[np.arange(len(labels)), labels]
        confidence = (probability - 1 / n_classes) / (1 - 1 / n_classes)
        if self.per_class:
            for label in np.unique(labels):
                confidence[labels == label] = rankdata(probability[labels == label]) / np.sum(labels == label)
        return labels, confidence

    def _refit(self, X: sparse.csr_matrix, base: np.ndarray, folds: np.ndarray) -> np.ndarray:
        targets = (self.pseudo_labels_[:, None] == np.arange(base.shape[1])).astype(np.float32)
        offsets = base if self.residual else base + np.log(targets.sum(axis=0) + 1)
        return cross_fit(X, targets, offsets, folds, self.penalty, self.coef_)


def cross_fit(
    rows: sparse.csr_matrix,
    targets: np.ndarray,
    offsets: np.ndarray,
    folds: np.ndarray,
    penalty: float,
    weights: np.ndarray,
) -> np.ndarray:
    """Refit `weights` (d, folds, K) in place, each fold without its own posts, and return those posts' log-odds."""
    log_odds = np.zeros(targets.shape)
    for fold in range(weights.shape[1]):
        held = folds == fold
        seen = targets * ~held[:, None] if weights.shape[1] > 1 else targets
        fitted = fit_logistic(rows, seen, penalty, offsets, weights[:, fold], tolerance=3e-3)
        weights[:, fold], log_odds[held] = fitted, (rows @ fitted)[held]
    return log_odds
