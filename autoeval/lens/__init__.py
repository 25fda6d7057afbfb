"""Looking inside a judge whose reward is a direction in a decoder's last hidden state."""

from autoeval.lens.lens import Lens

__all__ = ["Lens"]
