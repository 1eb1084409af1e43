"""The Anisotropic Smoothing Transform as a transformer."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin

from facespan.array_types import FloatArray
from facespan.errors import UsageError
from facespan.methods.illumination import apply_anisotropic_smoothing

Images = NDArray[Any] | Sequence[NDArray[Any]]


class AnisotropicSmoothing(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Illumination normalization of grayscale faces (Huang, Liu and Cheng).

    This transformer is stateless. An image I is divided by its Gaussian blur to give N. Each
    iteration then combines a pixel with its four neighbors k::

        N <- (1 - strength) N + strength sum_k exp(-|N_k - N| / delta) N_k

    Parameters
    ----------
    size : int, default=36
        Side length of the output, in pixels.
    sigma : float, default=1.0
        Standard deviation of the Gaussian, in input pixels. The default suits faces about 90
        pixels wide.
    strength : float, default=0.25
        The paper's lambda, in [0, 1].
    delta : float, default=0.5
        Difference at which a neighbor's weight falls to 1 / e.
    rounds : int, default=3
        Number of smoothing iterations.

    Examples
    --------
    >>> import numpy as np
    >>> images = np.random.default_rng(0).integers(0, 256, (5, 96, 84))
    >>> AnisotropicSmoothing().transform(images).shape
    (5, 1296)
    """

    def __init__(
        self,
        size: int = 36,
        *,
        sigma: float = 1.0,
        strength: float = 0.25,
        delta: float = 0.5,
        rounds: int = 3,
    ) -> None:
        self.size = size
        self.sigma = sigma
        self.strength = strength
        self.delta = delta
        self.rounds = rounds

    def fit(self, X: Images, y: ArrayLike | None = None) -> Self:
        """Ignore `X` and `y` and return the transformer, for compatibility with pipelines."""
        return self

    def transform(self, X: Images) -> FloatArray | list[FloatArray]:
        """Convert images to zero-mean, unit-norm feature vectors.

        Parameters
        ----------
        X : array-like of shape (n_images, height, width), or a sequence of them
            Intensities in [0, 255].

        Returns
        -------
        ndarray of shape (n_images, size * size), or a list of them
            A list, as the set classifiers accept, if `X` is a sequence of image sets.

        Raises
        ------
        ValueError
            If the images differ in size, have color channels or are scaled to [0, 1], or a
            constructor parameter is out of range.
        """
        if len(X) and np.ndim(X[0]) == 3:
            return [self._transform_images(images) for images in X]
        return self._transform_images(X)

    def _transform_images(self, images: Images) -> FloatArray:
        if len({np.shape(image) for image in images}) > 1:
            raise UsageError("the images in X differ in size; resize them to one shape")
        stack = np.asarray(images)
        if stack.ndim == 3 and stack.shape[2] in (1, 3, 4):
            raise UsageError(
                f"X has color channels (shape {stack.shape}); expected grayscale (n, height, width)"
            )
        if stack.ndim == 3 and stack.dtype.kind == "f" and 0 < stack.max(initial=0) <= 1:
            raise UsageError("the intensities in X are in [0, 1]; multiply them by 255")
        return apply_anisotropic_smoothing(stack, **self.get_params())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags
