"""The input preprocessing of an embedding network."""

from dataclasses import dataclass

ChannelValues = tuple[float, ...]


@dataclass(frozen=True)
class Preprocessing:
    """Input normalization, ``(pixel - mean) / std``, and output selection of a network.

    `mean` and `std` are in the order of `channels`, for pixel values in [0, 255]. `output` is
    empty if the network has only one.
    """

    channels: str
    mean: ChannelValues
    std: ChannelValues
    output: str = ""

    def to_canonical_string(self) -> str:
        """Serialize the values for the engine identity. Another format invalidates galleries."""
        return f"{self.channels} {self.mean} {self.std} {self.output}"
