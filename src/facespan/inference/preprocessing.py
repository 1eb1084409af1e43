"""The input preprocessing of an embedding network."""

from dataclasses import dataclass

ChannelValues = tuple[float, ...]


@dataclass(frozen=True)
class Preprocessing:
    """Input normalization, ``(pixel - mean) / std``, and output selection of a network.

    Attributes
    ----------
    channels : {"rgb", "bgr"}
        Channel order of the network input.
    mean, std : tuple of float
        One value per channel, in the order of `channels`, for pixel values in [0, 255].
    output : str
        Name of the embedding output. Empty if the network has only one output.
    """

    channels: str
    mean: ChannelValues
    std: ChannelValues
    output: str = ""

    def to_canonical_string(self) -> str:
        """Serialize the values for the engine identity and the graph cache key.

        Returns
        -------
        str
            The values in a fixed format. Changing the format invalidates existing galleries.
        """
        return f"{self.channels} {self.mean} {self.std} {self.output}"
