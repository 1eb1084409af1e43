"""The papers' baselines and OpenCV's recognizers, as estimators for `facespan.evaluate`."""

import math

import cv2
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from facespan.estimators import (
    AnisotropicSmoothing,
    ReferencedWhitening,
    RepresentativeFeatureChain,
)
from facespan.methods.discriminant import fit_lda
from facespan.methods.illumination import compute_pixel_features
from facespan.methods.linalg import fit_eigenfaces

OPENCV_FACTORIES = {
    "Eigenfaces": cv2.face.EigenFaceRecognizer_create,
    "Fisherfaces": cv2.face.FisherFaceRecognizer_create,
    "LBPH": cv2.face.LBPHFaceRecognizer_create,
}
MAX_FISHERFACE_IMAGES = 280  # OpenCV's solver is cubic in the image count


def crop_faces(images):
    """Keep the 84x96 pixels at the bottom center, which is the region that Yale B shows."""
    left = (images.shape[2] - 84) // 2
    return images[:, -96:, left : left + 84]


CROP = FunctionTransformer(crop_faces)
PIXEL_FEATURES = {
    "plain pixels": make_pipeline(CROP, FunctionTransformer(compute_pixel_features)),
    "AST": make_pipeline(CROP, AnisotropicSmoothing()),
}


class Eigenfaces(TransformerMixin, BaseEstimator):
    """PCA with at most `n_components` components, or with that fraction of the variance."""

    def __init__(self, n_components=120):
        self.n_components = n_components

    def fit(self, X, y):
        self.map_ = fit_eigenfaces(X, self.n_components)
        return self

    def transform(self, X):
        return self.map_.transform(X)


class LinearDiscriminant(Eigenfaces):
    """LDA after `Eigenfaces`."""

    def __init__(self, n_components=120, shrinkage=0.3):
        self.n_components = n_components
        self.shrinkage = shrinkage

    def fit(self, X, y):
        count = self.n_components
        if not self.shrinkage:  # the within-class scatter must have full rank
            count = min(count, len(X) - len(set(y)))
        self.map_ = fit_lda(X, y, n_components=count, shrinkage=self.shrinkage)
        return self


class OpenCvRecognizer(ClassifierMixin, BaseEstimator):
    """One of `OPENCV_FACTORIES`. A class scores the negative distance to its nearest image."""

    def __init__(self, name):
        self.name = name

    def fit(self, X, y):
        self.classes_, labels = np.unique(y, return_inverse=True)
        self.model_ = OPENCV_FACTORIES[self.name]()
        self.model_.train(list(X.astype(np.uint8)), labels)
        return self

    def decision_function(self, X):
        distances = np.full((len(X), len(self.classes_)), np.inf)
        for image, row in zip(X.astype(np.uint8), distances, strict=True):
            collector = cv2.face.StandardCollector_create()
            self.model_.predict_collect(image, collector)
            labels, values = np.array(collector.getResults()).T
            np.minimum.at(row, labels.astype(int), values)
        return -distances


class OpenCvFisherfaces(TransformerMixin, BaseEstimator):
    """OpenCV's Fisherfaces as a projection, because it cannot train on one image per person."""

    def fit(self, X, y):
        step = math.ceil(len(X) / MAX_FISHERFACE_IMAGES)
        model = OpenCvRecognizer("Fisherfaces").fit(X[::step], y[::step]).model_
        self.axes_ = model.getEigenVectors()
        return self

    def transform(self, X):
        return X.reshape(len(X), -1) @ self.axes_


def add_nearest_neighbor(*steps):
    """Return a pipeline that compares the output of `steps` by Euclidean distance."""
    return make_pipeline(*steps, KNeighborsClassifier(1))


PROJECTIONS = {
    "PCA": Eigenfaces(),
    "LDA": LinearDiscriminant(),
    "Feature chain": RepresentativeFeatureChain(),
    "Whitening": ReferencedWhitening(),
}
SINGLE_IMAGE_METHODS = {
    **{
        f"{name}, {feature_name}": add_nearest_neighbor(features, projection)
        for feature_name, features in PIXEL_FEATURES.items()
        for name, projection in PROJECTIONS.items()
    },
    "OpenCV Eigenfaces": make_pipeline(CROP, OpenCvRecognizer("Eigenfaces")),
    "OpenCV Fisherfaces": add_nearest_neighbor(CROP, OpenCvFisherfaces()),
    "OpenCV LBPH": make_pipeline(CROP, OpenCvRecognizer("LBPH")),
}
